"""YOLO segmentation: `dataset` pairs the files and names the classes, and `labels` draws the objects."""
