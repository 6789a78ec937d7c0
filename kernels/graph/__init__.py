"""CUDA graphs, torch.compile, and the custom ops that it traces."""
