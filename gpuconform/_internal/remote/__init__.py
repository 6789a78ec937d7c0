"""Running gpuconform on other machines, and grouping their reports."""
