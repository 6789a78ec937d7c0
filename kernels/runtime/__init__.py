"""The worker, and what every probe is built from."""
