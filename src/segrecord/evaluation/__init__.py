"""Predictions in the source images' own coordinates: stitching them, scoring them and reading result files.

Nothing here imports MindSpore or runs a model. A model's outputs arrive as NumPy arrays.
"""
