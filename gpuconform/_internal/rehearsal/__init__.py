"""Starting the installed engine on a simulated card. docs/rehearsing.md describes the method."""


class CannotRehearse(Exception):
    """The engine is not started at all. The message says why, and what to do."""
