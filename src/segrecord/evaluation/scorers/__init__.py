"""A scorer for each task."""
