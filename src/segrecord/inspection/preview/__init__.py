"""Seeing the data before a run: images of samples, an HTML page, and what a config will do."""
