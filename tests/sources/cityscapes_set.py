"""Generates a dataset in Cityscapes' layout: random polygons over photographs, drawn by cityscapesscripts."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
from cityscapesscripts.helpers.annotation import Annotation
from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic
from cityscapesscripts.preparation.json2instanceImg import createInstanceImage
from cityscapesscripts.preparation.json2labelImg import json2labelImg
from PIL import Image

CITIES = {"train": ("aachen", "bochum"), "val": ("frankfurt", "lindau"), "test": ("berlin",)}
BANDS = ("sky", "building", "vegetation", "sidewalk", "road")
# Every image has repeated things, a crowd, a class that is not scored and one that is never drawn.
ALWAYS = ("caravan", "parking", "cargroup", "car", "person", "car", "license plate")
SOMETIMES = (
    *("wall", "fence", "pole", "traffic light", "traffic sign", "terrain", "polegroup", "persongroup"),
    *("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"),
)


def build(
    root,
    photos=None,
    size=(96, 192),
    splits=(("train", 4), ("val", 2), ("test", 1)),
    quality="gtFine",
    train_ids=False,
    panoptic=False,
    objects=8,
    seed=0,
):
    """Writes leftImg8bit/ and `quality`/ under `root`, as they are downloaded, and returns `root`.

    photos: a folder of JPEG photographs, tiled unscaled to `size` (height, width); None gives noise.
    splits: a mapping, or pairs, of each split's name and its number of images.
    train_ids, panoptic: also write what the preparation scripts do (labelTrainIds; panoptic JSON and PNGs).
    """
    root, splits = Path(root), dict(splits)
    files = sorted(Path(photos).rglob("*.jpg")) if photos else []
    for place, (split, count) in enumerate(splits.items()):
        cities = CITIES.get(split, ("erlangen",))
        for number in range(count):
            city = cities[number % len(cities)]
            key = f"{city}_{number:06d}_000019"
            image = root / "leftImg8bit" / split / city / f"{key}_leftImg8bit.png"
            prefix = root / quality / split / city / f"{key}_{quality}"
            image.parent.mkdir(parents=True, exist_ok=True)
            prefix.parent.mkdir(parents=True, exist_ok=True)
            rng = np.random.default_rng([seed, place, number])
            polygons = _polygons(rng, size, objects, held_back=split == "test")
            Image.fromarray(_image(rng, files, size)).save(image)
            _draw_labels(prefix, polygons, size, train_ids)
    if panoptic:
        prepare_panoptic(root, [split for split in splits if split != "test"])
    return root


def prepare_panoptic(root, splits, train_ids=True):
    """Runs cityscapesscripts' panoptic preparation on the fine labels."""
    with contextlib.redirect_stdout(io.StringIO()):
        convert2panoptic(str(root / "gtFine"), useTrainId=train_ids, setNames=list(splits))


def _image(rng, files, size):
    height, width = size
    if not files:
        return rng.integers(0, 256, (height, width, 3), np.uint8)
    canvas = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, 512):
        left = 0
        while left < width:
            photo = np.asarray(Image.open(files[rng.integers(len(files))]).convert("RGB"))
            tile = np.pad(photo, ((0, max(512 - len(photo), 0)), (0, 0), (0, 0)), "reflect")
            window = canvas[top : top + 512, left : left + tile.shape[1]]
            window[:] = tile[: window.shape[0], : window.shape[1]]
            left += tile.shape[1]
    return canvas


def _polygons(rng, size, objects, held_back):
    height, width = size
    hood = [[0, height], [width // 2, height - height // 12], [width, height]]
    if held_back:  # The official test labels mark only what is never scored.
        return [("ego vehicle", hood)]
    polygons = []
    for number, name in enumerate(BANDS):
        tops = (number + rng.uniform(-0.4, 0, 5)) * height / len(BANDS)
        skyline = np.stack((np.linspace(0, width, 5), tops), axis=1).astype(int).tolist()
        polygons.append((name, [*skyline, [width, height], [0, height]]))
    for name in [*rng.choice(SOMETIMES, objects).tolist(), *ALWAYS]:
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        radii = rng.uniform(0.06, 0.2) * height * rng.uniform(0.6, 1, (12, 1))
        points = rng.uniform(0.05, 0.95, 2) * (width, height) + radii * np.c_[np.cos(angles), np.sin(angles)]
        polygons.append((name, points.astype(int).tolist()))
    return [*polygons, ("ego vehicle", hood)]


def _draw_labels(prefix, polygons, size, train_ids):
    source = Path(f"{prefix}_polygons.json")
    objects = [{"label": name, "polygon": points} for name, points in polygons]
    source.write_text(json.dumps({"imgHeight": size[0], "imgWidth": size[1], "objects": objects}))
    json2labelImg(str(source), f"{prefix}_labelIds.png", "ids")
    json2labelImg(str(source), f"{prefix}_color.png", "color")
    annotation = Annotation()
    annotation.fromJsonFile(str(source))
    instances = np.asarray(createInstanceImage(annotation, "ids"))  # 32-bit, which new Pillows do not save
    Image.fromarray(instances.astype(np.uint16)).save(f"{prefix}_instanceIds.png")
    if train_ids:
        json2labelImg(str(source), f"{prefix}_labelTrainIds.png", "trainIds")
