"""`engine: plain`: the same Plan, drawn with NumPy, mmcv and OpenCV on whole arrays and dense masks.

It is written to be read, and the compiled kernels are tested against it.
"""
