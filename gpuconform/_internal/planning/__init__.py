"""Judging one launch, and correcting it. Nothing here imports torch or pytest."""
