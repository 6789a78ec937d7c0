"""From a log to findings."""
