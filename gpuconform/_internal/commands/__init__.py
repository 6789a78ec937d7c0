"""A module for each subcommand and each generated page."""
