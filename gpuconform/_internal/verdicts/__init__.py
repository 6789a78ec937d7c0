"""From checks to verdicts, and from two reports to what changed."""
