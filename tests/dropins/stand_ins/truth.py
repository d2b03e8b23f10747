"""The ground truth of whichever image a network is shown, found from the pixels alone."""

import json
import os
from pathlib import Path

import cv2
import numpy as np

from tests.dropins.maskrcnn.oracle import mask_of


class Truth:
    """For the COCO set in $STAND_IN_COCO. A wrong order, scale or padding finds another image, or none."""

    def __init__(self):
        root = Path(os.environ["STAND_IN_COCO"])
        self._data = json.loads((root / "annotations/instances_val2017.json").read_text())
        files = (root / "val2017" / image["file_name"] for image in self._data["images"])
        self._pixels = [cv2.imread(str(file))[..., ::-1] for file in files]

    def find(self, canvas, place):
        """Boxes (xyxy), labels from 0 and masks, all in the source's pixels, and the image's place.

        `canvas` is RGB from 0 to 255, and `place(height, width)` is the x, y, width and height on it at which
        an image of that size belongs.
        """
        places = [place(*pixels.shape[:2]) for pixels in self._pixels]
        errors = [
            np.abs(_thumbnail(canvas[y : y + h, x : x + w]) - _thumbnail(pixels)).mean()
            for pixels, (x, y, w, h) in zip(self._pixels, places)
        ]
        assert min(errors) < 3, errors
        row = int(np.argmin(errors))
        image, categories = self._data["images"][row], [each["id"] for each in self._data["categories"]]
        found = [a for a in self._data["annotations"] if a["image_id"] == image["id"] and not a["iscrowd"]]
        boxes = np.array([each["bbox"] for each in found], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([categories.index(each["category_id"]) for each in found], np.int32)
        masks = np.array([mask_of(each, image) for each in found], np.float32)
        return boxes, labels, masks.reshape(-1, image["height"], image["width"]), places[row]


def _thumbnail(pixels):
    return cv2.resize(np.ascontiguousarray(pixels, np.float32), (16, 16), interpolation=cv2.INTER_AREA)
