"""Builds the installers. docs/releasing.md has the commands."""
