"""The slow, obvious pipeline that the fast one is held against: whole arrays, one operation at a time."""

from dataclasses import dataclass

import mmcv
import numpy as np

from tests.pipeline.sets import tight_box


def sample_centres(array, width, height):
    rows = (2 * np.arange(height) + 1) * array.shape[-2] // (2 * height)
    columns = (2 * np.arange(width) + 1) * array.shape[-1] // (2 * width)
    return array[..., rows[:, None], columns]


@dataclass
class Plain:
    image: np.ndarray
    masks: np.ndarray
    boxes: np.ndarray
    label_map: np.ndarray

    def __post_init__(self):
        self.cut = np.zeros(len(self.masks), bool)
        self.inside = np.ones(self.label_map.shape, np.float32)  # below 1 where a resize met a fill or a cut

    @property
    def size(self):
        return self.image.shape[1], self.image.shape[0]

    def resize(self, width, height):
        self.boxes = self.boxes * np.tile([width / self.size[0], height / self.size[1]], 2)
        self.image = mmcv.imresize(self.image, (width, height))
        self.inside = mmcv.imresize(self.inside, (width, height))
        self.masks = sample_centres(self.masks, width, height)
        self.label_map = sample_centres(self.label_map, width, height)

    def pad(self, left, top, width, height, color):
        margins = left, top, width - left - self.size[0], height - top - self.size[1]
        rows, columns = (margins[1], margins[3]), (margins[0], margins[2])
        self.image = mmcv.impad(self.image, padding=margins, pad_val=color)
        self.inside = np.pad(self.inside, (rows, columns), constant_values=-1)
        self.masks = np.pad(self.masks, ((0, 0), rows, columns))
        self.label_map = np.pad(self.label_map, (rows, columns), constant_values=255)
        self.boxes = self.boxes + np.array([left, top, left, top])

    def crop(self, left, top, width, height):
        window = np.s_[top : top + height, left : left + width]
        self.image, self.inside, self.label_map = (
            self.image[window],
            self.inside[window],
            self.label_map[window],
        )
        self.masks = self.masks[:, window[0], window[1]]
        moved = self.boxes - np.array([left, top, left, top])
        self.boxes = moved.clip(0, [width, height] * 2)
        self.cut |= (abs(self.boxes - moved) > 1e-6).any(axis=1)

    def flip(self):
        self.image = np.ascontiguousarray(mmcv.imflip(self.image))
        self.masks, self.label_map = self.masks[..., ::-1], self.label_map[:, ::-1]
        self.inside = self.inside[:, ::-1].copy()
        self.boxes = self.boxes.copy()
        self.boxes[:, [0, 2]] = self.size[0] - self.boxes[:, [2, 0]]

    def objects(self):
        """The index, box and mask of each object that is left."""
        return [
            (n, tight_box(mask) if self.cut[n] else self.boxes[n], mask)
            for n, mask in enumerate(self.masks)
            if mask.any() or not self.cut[n]
        ]
