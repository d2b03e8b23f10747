"""Records in other tools' formats: one module per format, each with a `FORMAT` (see `base`)."""

# The name for `--to`, and the module in this package.
FORMATS = {
    "coco": "coco",
    "yolo": "yolo",
    "folders": "folders",
    "modelzoo": "modelzoo",
    "tfrecord": "tfrecord",
    "bin": "binary",
}
