"""This host: its GPUs, limits, toolkits, folders and names."""
