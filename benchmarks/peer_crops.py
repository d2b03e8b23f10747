"""One peer's rate on crops of Cityscapes frames, in a process of its own: `peer_crops.py dali|torch SOURCE`.

Each takes a random 1024×512 crop of an image and of its label map, flips half of them, and normalises to CHW
float16, in batches of 4, of which every byte is then copied. Prints JSON.
"""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import PEER_WORKERS, copier, endless, rate

WIDTH, HEIGHT, BATCH = 1024, 512, 4
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
copy = copier()


def with_dali(images: list[Path], labels: list[Path]) -> Iterator[int]:
    """On the CPU, with the crop passed to the decoder."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=PEER_WORKERS, device_id=None)
    def pipeline() -> tuple[Any, Any]:
        place = {name: fn.random.uniform(range=(0, 1)) for name in ("crop_pos_x", "crop_pos_y")}

        def crop(files: list[Path], kind: Any) -> Any:
            data, _ = fn.readers.file(files=list(map(str, files)), random_shuffle=True, seed=1)
            return fn.decoders.image_crop(data, crop=(HEIGHT, WIDTH), output_type=kind, **place)

        flip = fn.random.coin_flip()
        options = {"mirror": flip, "mean": MEAN, "std": STD, "dtype": types.FLOAT16}
        image = fn.crop_mirror_normalize(crop(images, types.RGB), **options)
        return image, fn.flip(crop(labels, types.GRAY), horizontal=flip)

    running = pipeline()
    running.build()
    while True:
        copy(np.asarray(sample) for output in running.run() for sample in output)
        yield BATCH


class Crops:
    """The files are in memory, and only the crop is flipped and normalised, through a table."""

    def __init__(self, images: list[Path], labels: list[Path]) -> None:
        self.files = [[np.fromfile(file, np.uint8) for file in pair] for pair in zip(images, labels)]
        self.tables = ((np.arange(256) - np.c_[list(MEAN)]) / np.c_[list(STD)]).astype(np.float16)

    def __len__(self) -> int:
        return 100 * len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        import cv2

        cv2.setNumThreads(0)
        image, labels = (
            cv2.imdecode(data, cv2.IMREAD_UNCHANGED) for data in self.files[index % len(self.files)]
        )
        top, left = random.randint(0, len(image) - HEIGHT), random.randint(0, image.shape[1] - WIDTH)
        image, labels = (each[top : top + HEIGHT, left : left + WIDTH] for each in (image, labels))
        if random.random() < 0.5:
            image, labels = cv2.flip(image, 1), cv2.flip(labels, 1)
        planes = [
            cv2.LUT(plane, table.view(np.int16)) for plane, table in zip(cv2.split(image)[::-1], self.tables)
        ]
        return np.stack(planes).view(np.float16), np.ascontiguousarray(labels)


def with_torch(images: list[Path], labels: list[Path]) -> Iterator[int]:
    from torch.utils.data import DataLoader

    options = {"num_workers": PEER_WORKERS, "persistent_workers": True, "prefetch_factor": 2}
    for batch in endless(DataLoader(Crops(images, labels), BATCH, True, **options)):
        copy(batch)
        yield BATCH


if __name__ == "__main__":
    source = Path(sys.argv[2])
    files = sorted(source.rglob("*_leftImg8bit.png")), sorted(source.rglob("*_labelTrainIds.png"))
    print(
        json.dumps({"rate": rate({"dali": with_dali, "torch": with_torch}[sys.argv[1]](*files), warm_up=8)})
    )
