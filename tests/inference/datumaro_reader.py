"""Run as a program, in an environment with Datumaro: the library with which CVAT imports datasets.

For each FOLDER:FORMAT it writes FOLDER.json, with each image's size and the pixels of each class in it.
"""

import json
import sys
from pathlib import Path

import datumaro
import numpy as np

for argument in sys.argv[1:]:
    folder, format = argument.rsplit(":", 1)
    dataset = datumaro.Dataset.import_from(folder, format)
    names = dataset.categories()[datumaro.AnnotationType.label]
    images = {}
    for item in dataset:
        masks = [each for each in item.annotations if each.type == datumaro.AnnotationType.mask]
        pixels = {names[each.label].name: np.flatnonzero(each.image).tolist() for each in masks}
        images[item.id] = {"size": item.media.data.shape[:2], "pixels": pixels}
    Path(f"{folder}.json").write_text(json.dumps(images))
