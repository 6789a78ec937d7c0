"""The inside of gpuconform. Nothing here is promised to programs: see docs/api.md."""
