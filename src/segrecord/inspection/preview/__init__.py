"""Seeing the data before a run: pictures of samples, an HTML page, and what a config will do."""
