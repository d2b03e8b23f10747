"""Writing small datasets in labelling tools' formats, and the tools' own drawing code to hold them to."""

import ast
import base64
import importlib.util
import json
import math
import shlex
import uuid
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import PIL.ImageDraw
import pytest

import segrecord
from segrecord.cli.main import main
from segrecord.core.errors import Stop
from tests.coco_sets import HEIGHT, WIDTH, converted, encoded, pixels, put
from tests.conftest import unavailable

PHOTO = encoded(pixels())


def tool_function(package, file, name):
    """A function of an installed tool, without the user interface or framework that importing it starts."""
    import cv2

    spec = importlib.util.find_spec(package)
    if spec is None:
        unavailable(package)
    tree = ast.parse((Path(spec.origin).parent / file).read_text(encoding="utf-8"))
    functions = [ast.unparse(node) for node in tree.body if isinstance(node, ast.FunctionDef)]
    scope = {"np": np, "cv2": cv2, "math": math, "uuid": uuid, "PIL": PIL}
    wanted = [text for text in functions if text.startswith(("def shape", "def polygon2mask"))]
    exec("\n".join(["from __future__ import annotations", *wanted]), scope)
    return scope[name]


def write(root, files):
    """Each value is bytes, text, or a value for JSON."""
    for name, content in files.items():
        put(root / name, content.encode() if isinstance(content, str) else content)
    return root


def block(x0, y0, x1, y1):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[y0:y1, x0:x1] = True
    return mask


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def objects(split, row=0):
    """The class and the mask of each object of one image."""
    records = segrecord.open(split)
    sample = records[row]
    return [(records.classes[label], mask.tolist()) for label, mask in zip(sample.labels, sample.masks)]


def expected(*pairs):
    return [(name, mask.tolist()) for name, mask in pairs]


def readings(source, cause):
    """The split `train` under each set of flags that a stop offers. The stop itself must write nothing."""
    with pytest.raises(Stop, match=cause) as raised:
        converted(source, source.with_name("stopped"))
    assert not list(source.with_name("stopped").glob("*/manifest.json"))
    splits = {}
    for number, flags in enumerate(raised.value.readings):
        out = source.with_name(f"reading-{number}")
        assert main(["convert", str(source), str(out), "--workers", "1", *shlex.split(flags)]) == 0
        splits[flags] = out / "train"
    return splits


def description(split):
    return "\n".join(json.loads((split / "manifest.json").read_text())["description"])


def yolo_line(number, x0, y0, x1, y1):
    """A block of pixels, as a polygon through the centers of its corner pixels."""
    points = (np.array(corners(x0, y0, x1 - 1, y1 - 1)) + 0.5) / (WIDTH, HEIGHT)
    return f"{number} {' '.join(f'{each:.6f}' for each in points.ravel())}\n"


def labelme_file(shapes, path="a.jpg", data=None):
    return {
        "version": "5.8.3",
        "flags": {},
        "shapes": shapes,
        "imagePath": path,
        "imageData": data and base64.b64encode(data).decode(),
        "imageHeight": HEIGHT,
        "imageWidth": WIDTH,
    }


def labelme_shape(label, points, kind="polygon", group=None, **more):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}, **more}


def labelme_mask(label, mask, group=None):
    rows, columns = np.nonzero(mask)
    (x0, y0), (x1, y1) = ends = [[int(end(columns)), int(end(rows))] for end in (min, max)]
    png = encoded(mask[y0 : y1 + 1, x0 : x1 + 1].astype(np.uint8), "PNG")
    return labelme_shape(label, ends, "mask", group, mask=base64.b64encode(png).decode())


def element(tag, inside="", **attributes):
    listed = "".join(f" {key}={quoteattr(str(value))}" for key, value in attributes.items())
    return f"<{tag}{listed}>{inside}</{tag}>\n"


def cvat_file(body, labels=("cat", "dog"), meta=""):
    declared = "".join(f"<label><name>{name}</name></label>" for name in labels)
    task = f"<meta><task>{meta}<labels>{declared}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{task}\n{body}</annotations>'


def cvat_image(name, *shapes, **more):
    return element("image", "".join(shapes), id=0, name=name, width=WIDTH, height=HEIGHT, **more)


def cvat_polygon(label, points, **more):
    return element("polygon", label=label, points=";".join(f"{x},{y}" for x, y in points), **more)


def cvat_mask(label, mask, **more):
    rows, columns = np.nonzero(mask)
    patch = mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    changes = np.flatnonzero(np.diff(patch.ravel(), prepend=False))
    runs = ", ".join(map(str, np.diff([0, *changes, patch.size])))
    height, width = patch.shape
    place = {"left": columns.min(), "top": rows.min(), "width": width, "height": height}
    return element("mask", label=label, rle=runs, **place, **more)


def via_region(points, **attributes):
    xs, ys = zip(*points)
    shape = {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
    return {"shape_attributes": shape, "region_attributes": attributes}


def via_file(**regions):
    return {
        f"{name}.jpg-1": {"filename": f"{name}.jpg", "size": -1, "regions": each, "file_attributes": {}}
        for name, each in regions.items()
    }


def coco_rle(mask):
    from pycocotools import mask as coco_mask

    packed = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": packed["size"], "counts": packed["counts"].decode()}


def sa1b_file(name, masks):
    image = {"image_id": 1, "width": WIDTH, "height": HEIGHT, "file_name": name}
    return {
        "image": image,
        "annotations": [{"id": n, "segmentation": coco_rle(each)} for n, each in enumerate(masks)],
    }


def isat_file(objects, name="a.jpg", folder="/elsewhere"):
    info = {"description": "ISAT", "folder": folder, "name": name, "width": WIDTH, "height": HEIGHT}
    return {"info": info, "objects": objects}


def isat_object(category, points, group=1, layer=1.0, **more):
    return {"category": category, "group": group, "segmentation": points, "layer": layer, **more}
