"""Workers, probes, and trying fixes."""
