"""PointRend's recipe on 2048×1024 photographic PNGs, beside its mapper's method done plainly."""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np
from harness import COCO128, ROOT, SECONDS, Figures, convert, in_turns, read, run, size_of, table, workspace

sys.path.insert(0, str(ROOT))  # for the tests' generator of Cityscapes' layout

SHORT_SIDES = range(512, 2049, 256)
CROP = 512, 1024


def plain_sample(image_file: Path, label_file: Path, rng: np.random.Generator) -> np.ndarray:
    """Decode the PNGs, resize the whole frame, augment, crop. It uses OpenCV, which is faster than the
    mapper's Pillow, and our own colour code, and does not normalise."""
    from segrecord.pipeline.steps.ssd_color import SsdColor, augment

    image, labels = cv2.imread(str(image_file)), cv2.imread(str(label_file), cv2.IMREAD_UNCHANGED)
    short = int(rng.choice(SHORT_SIDES))
    image = cv2.resize(image, (2 * short, short))
    labels = cv2.resize(labels, (2 * short, short), interpolation=cv2.INTER_NEAREST)
    if rng.random() < 0.5:
        image, labels = cv2.flip(image, 1), cv2.flip(labels, 1)
    image = augment(SsdColor().draw(rng), image)
    for _ in range(10):
        top, left = rng.integers(short - CROP[0] + 1), rng.integers(2 * short - CROP[1] + 1)
        window = np.s_[top : top + CROP[0], left : left + CROP[1]]
        counts = np.bincount(labels[window].ravel())[:255]
        if counts.max() < 0.75 * counts.sum():
            break
    return np.ascontiguousarray(image[window].transpose(2, 0, 1))


def plain_rate(source: Path) -> Figures:
    images, labels = sorted(source.rglob("*_leftImg8bit.png")), sorted(source.rglob("*_labelTrainIds.png"))
    cv2.setNumThreads(0)
    plain_sample(images[0], labels[0], np.random.default_rng(0))
    threads, start = len(os.sched_getaffinity(0)), perf_counter()

    def work(seed: int) -> int:
        rng, count = np.random.default_rng(seed), 0
        while perf_counter() - start < 2 * SECONDS:
            plain_sample(images[count % len(images)], labels[count % len(images)], rng)
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        return {"rate": sum(pool.map(work, range(threads))) / (perf_counter() - start)}


def compare(folder: Path) -> None:
    from tests.sources.cityscapes_set import build

    source = build(folder / "source", COCO128, (1024, 2048), {"train": 64}, train_ids=True, objects=40)
    convert(source, folder / "strips")
    convert(source, folder / "png", "--keep-bytes")
    ours = partial(read, ROOT / "config/pointrend_cityscapes.yaml")
    results = in_turns(
        {
            "plain": partial(run, __file__, "plain", source),
            "segrecord": partial(ours, folder / "strips"),
            "segrecord, --keep-bytes": partial(ours, folder / "png"),
        }
    )
    pngs = size_of(source / "leftImg8bit")
    sizes = [1.0, size_of(folder / "strips") / pngs, size_of(folder / "png") / pngs]
    table(
        ["", "samples/s", "× plain", "peak MB", "size ÷ the images' PNGs"],
        *(
            [name, each["rate"], each["rate"] / results["plain"]["rate"], each["peak_mb"], size]
            for (name, each), size in zip(results.items(), sizes)
        ),
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["plain"]:
        print(json.dumps(plain_rate(Path(sys.argv[2]))))
    else:
        with workspace(__doc__) as scratch:
            compare(scratch)
