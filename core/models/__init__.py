"""Model files: what they hold, where they come from and where they are kept."""
