"""Attention kernels, with their inputs and reference."""
