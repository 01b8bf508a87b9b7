"""What stays in view on every page: downloads and gauges."""
