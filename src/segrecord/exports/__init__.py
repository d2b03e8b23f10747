"""Records in other tools' formats: a module for each format, which has a `FORMAT`, and what they share."""

# The name for `--to`, and the module in this package.
FORMATS = {
    "coco": "coco",
    "yolo": "yolo",
    "folders": "folders",
    "modelzoo": "modelzoo",
    "tfrecord": "tfrecord",
    "bin": "binary",
}
