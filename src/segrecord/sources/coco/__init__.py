"""COCO instances: `dataset` finds and lists the files, and `objects` reads the annotations."""
