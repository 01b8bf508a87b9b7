"""The Serve page."""
