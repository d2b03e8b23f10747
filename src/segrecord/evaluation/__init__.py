"""Predictions in the source images' own coordinates: stitching, scoring, reading and writing them.

Nothing here imports MindSpore. A model is a function from a batch to its outputs, both as NumPy arrays.
"""
