import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import segrecord

CLASSES = ["background", "cat", "dog", "fox"]
HEIGHT, WIDTH = 96, 128


def photo(seed, height=HEIGHT, width=WIDTH):
    """Blots of several sizes, as a photograph has."""
    rng = np.random.default_rng(seed)
    layers = (Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (3, 8, 24))
    return np.mean([np.asarray(layer.resize((width, height))) for layer in layers], 0).astype(np.uint8)


def jpeg(pixels, quality=90, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=quality, **options)
    return file.getvalue()


def box(x, y, width, height):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[y : y + height, x : x + width] = True
    return mask


def scene(seed):
    """The masks of a cat, a dog and a fox, side by side in some order."""
    rng = np.random.default_rng(seed)
    return [
        box(x + rng.integers(6), rng.integers(50), 24, rng.integers(24, 44))
        for x in rng.permutation([2, 36, 70])
    ]


def painted(masks, labels=(1, 2, 3)):
    return sum(
        (mask * np.uint8(label) for mask, label in zip(masks, labels)), np.zeros((HEIGHT, WIDTH), np.uint8)
    )


def sample(key, seed, task="semantic", masks=None, labels=(1, 2, 3)):
    masks = scene(seed) if masks is None else masks
    own = (
        {"label_map": painted(masks, labels)}
        if task == "semantic"
        else {"masks": masks, "labels": list(labels)}
    )
    return {"key": key, "image": photo(seed), **own}


def written(folder, classes=CLASSES, **splits):
    for split, samples in splits.items():
        segrecord.write(samples, folder, split=split, classes=classes)
    return folder


def save_maps(folder, maps):
    for name, label_map in maps.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(label_map).save(folder / f"{name}.png")
    return folder


def detection(key, label, mask, score=0.9):
    packed = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    packed["counts"] = packed["counts"].decode()
    return {"image_id": key, "category_id": label, "score": score, "segmentation": packed}


def save_results(file, detections):
    file.write_text(json.dumps(detections))
    return file


@pytest.fixture
def audit(run, tmp_path):
    """Audits into `tmp_path / "audit.html"`, and returns the JSON."""

    def audit(*arguments):
        result = run("audit", *arguments, tmp_path / "audit.html", "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return audit
