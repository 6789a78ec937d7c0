"""What is compiled at start-up: by nvcc, by flashinfer, and Triton's C module."""
