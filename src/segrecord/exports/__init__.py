"""Records in other tools' formats: one module per format, each with a `FORMAT` (see `base`)."""

# The name for `--to`, and the module in this package.
FORMATS = {
    "coco": "coco",
    "modelzoo": "modelzoo",
    "tfrecord": "tfrecord",
    "bin": "binary",
}
