"""Plumbing that has nothing to do with segmentation."""
