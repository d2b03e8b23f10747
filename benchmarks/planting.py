"""Copies of records with known faults, for `auditing.py`. Only the public API reads and writes them."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import segrecord

FAULTS = ("swapped", "mirrored", "another's", "left out")
_VISIBLE = 0.01  # of an image: the least that a class of a label map covers, to be swapped or left out

Sample = dict[str, Any]


def read(records: Path) -> tuple[dict[str, list[Sample]], list[str]]:
    """Each split's samples as `segrecord.write` takes them, and the classes."""
    splits = {}
    for folder in sorted(records.iterdir()):
        if folder.is_dir():
            stored = segrecord.open(folder)
            splits[folder.name] = [_fields(sample) for sample in stored]
    return splits, list(stored.classes)


def write(splits: dict[str, list[Sample]], classes: list[str], out: Path) -> None:
    for split, samples in splits.items():
        segrecord.write(samples, out, split=split, classes=classes)


def with_wrong_labels(splits: dict[str, list[Sample]], rng: np.random.Generator) -> dict[str, str]:
    """Spoil 3% of all images, with each fault in turn. Returns the fault by "split/key"."""
    places = [(split, sample) for split, samples in splits.items() for sample in samples]
    planted: dict[str, str] = {}
    for index in rng.permutation(len(places)):
        split, sample = places[index]
        fault = FAULTS[len(planted) % len(FAULTS)]
        others = [other for other in splits[split] if other is not sample]
        if wrong := spoiled(sample, fault, others[rng.integers(len(others))], rng):
            sample.update(wrong)
            planted[f"{split}/{sample['key']}"] = fault
        if len(planted) >= 0.03 * len(places):
            break
    return planted


def spoiled(sample: Sample, fault: str, other: Sample, rng: np.random.Generator) -> Sample | None:
    """The fields that the fault changes, or None if the sample has too few classes for it."""
    name, (height, width) = "label_map" if "label_map" in sample else "masks", sample["image"].shape[:2]
    if fault == "mirrored":
        return {name: sample[name][..., ::-1]}
    if fault == "another's":
        rows, columns = (
            np.arange(to) * side // to for to, side in zip((height, width), other["image"].shape)
        )
        labels = {"labels": other["labels"]} if name == "masks" else {}
        return {name: other[name][..., rows[:, None], columns], **labels}
    values = sample["label_map" if name == "label_map" else "labels"]
    classes, counts = np.unique(values, return_counts=True)
    visible = classes[counts >= _VISIBLE * values.size]
    if len(visible) < 2:
        return None
    if fault == "swapped":
        one, two = rng.choice(visible, 2, replace=False)
        swapped = np.where(values == one, two, np.where(values == two, one, values))
        return {"label_map" if name == "label_map" else "labels": swapped}
    if name == "masks":
        kept = np.sort(rng.permutation(len(values))[: len(values) // 2])
        return {"masks": sample["masks"][kept], "labels": values[kept]}
    commonest = classes[counts.argmax()]
    return {name: np.where(values == rng.choice(visible[visible != commonest]), commonest, values)}


def with_copies(
    splits: dict[str, list[Sample]], count: int, rng: np.random.Generator
) -> list[tuple[str, str]]:
    """Add altered copies of training images to another split. Returns each original with its copy."""
    target, pairs = next(split for split in splits if split != "train"), []
    for index, how in zip(rng.choice(len(splits["train"]), count, replace=False), _alterations()):
        scale, quality, mirrored = how
        sample = splits["train"][index]
        image = Image.fromarray(sample["image"][:, ::-1] if mirrored else sample["image"])
        image, file = image.resize([round(side * scale) for side in image.size]), io.BytesIO()
        image.save(file, "jpeg", quality=quality)
        blank = np.zeros((image.height, image.width), np.uint8)
        labels = {"label_map": blank} if "label_map" in sample else {"masks": [], "labels": []}
        splits[target].append({"key": f"copy-{index}", "image": file.getvalue(), **labels})
        pairs.append((f"train/{sample['key']}", f"{target}/copy-{index}"))
    return pairs


def _alterations() -> Iterator[tuple[float, int, bool]]:
    return itertools.cycle(itertools.product((1, 0.5, 0.3, 1.5), (90, 30), (False, True)))


def _fields(sample: Any) -> Sample:
    if sample.label_map is not None:
        return {"key": sample.key, "image": sample.image, "label_map": sample.label_map}
    return {"key": sample.key, "image": sample.image, "masks": sample.masks, "labels": sample.labels}
