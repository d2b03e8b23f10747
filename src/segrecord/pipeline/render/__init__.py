"""The fused engine's drawing: each image is resampled once, straight into its place in the batch.

No kernel here holds the GIL or checks bounds: its caller does the checking.
"""
