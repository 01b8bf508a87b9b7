"""The Models page: everything on disk."""
