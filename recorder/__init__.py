"""Records what a release of an engine has, from its published package. See docs/releases.md."""
