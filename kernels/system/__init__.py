"""The driver, the host, the installed files, and moving data between GPUs."""
