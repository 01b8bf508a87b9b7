"""Widgets, theme and background work that every page uses."""
