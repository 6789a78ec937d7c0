"""From pasted text to `Settings`. Nothing here runs the command."""
