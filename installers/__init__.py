"""Set-up from source. Standard library only: it runs before anything is installed."""
