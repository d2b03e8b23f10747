"""Writing small label-map datasets, and reading back what a conversion makes of them."""

import json
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord.core.errors import Stop

SHAPE = (6, 8)


def stripes(*values, dtype=np.uint8):
    """A map of `SHAPE` whose columns repeat these numbers or colors."""
    return np.array([[values[x % len(values)] for x in range(SHAPE[1])]] * SHAPE[0], dtype)


def palette(indices):
    """A palette image whose colors say nothing of its indices."""
    image = Image.frombytes("P", indices.shape[::-1], indices.tobytes())
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


def write(root, files):
    """Each value is text, bytes, pixels, an image, or the shade of a plain grey photograph."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = np.full((*SHAPE, 3), content, np.uint8)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content)
        if isinstance(content, Image.Image):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def pixels(path):
    return np.array(Image.open(path))


def convert(source, tmp_path, **options):
    """The records of each split, by name."""
    out = Path(tempfile.mkdtemp(dir=tmp_path.parent))
    segrecord.convert(source, out, workers=1, **options)
    return {path.parent.name: segrecord.open(path.parent) for path in sorted(out.glob("*/manifest.json"))}


def refusal(source, tmp_path, **options):
    """The message with which the conversion fails."""
    with pytest.raises(segrecord.Error) as caught:
        convert(source, tmp_path, **options)
    return str(caught.value)


def readings(source, tmp_path, **options):
    """The conversion stops. For each line of flags that it offers, the records that those flags give."""
    with pytest.raises(Stop) as caught:
        convert(source, tmp_path, **options)
    results = {}
    for flags in caught.value.readings:
        words = shlex.split(flags.replace("=", " ", 1) if flags.startswith("--masks=") else flags)
        values = [*words[1:], "--"]
        chosen = {
            word[2:].replace("-", "_"): True if value.startswith("--") else value
            for word, value in zip(words, values)
            if word.startswith("--")
        }
        chosen |= {name: chosen[name].split(",") for name in chosen.keys() & {"mask_ignore", "classes"}}
        results[flags] = convert(source, tmp_path, **{**options, **chosen})
    return results


def described(records):
    return "\n".join(records.manifest.description)


def problems(records):
    """Each listed problem's kind and item."""
    lines = map(json.loads, records.problems_path.read_text().splitlines())
    return [(line["kind"], line["item"]) for line in lines]


def warnings(records):
    return "\n".join(records.manifest.warnings)


def maps(records):
    """Each key's first row of labels, which is all there is to `stripes`."""
    return {sample.key: sample.label_map[0].tolist() for sample in records}


def row(*values):
    return stripes(*values, dtype=np.int64)[0].tolist()


def deeplab2_labels(png, segments, label_of, things, crowd_as_ignore=True):
    """DeepLab2's rule, a segment at a time, from a panoptic PNG and its `segments_info`."""
    ids = pixels(png).astype(np.int64) @ [1, 256, 65536]
    expected = np.full(ids.shape, 255_000)
    counted = []
    for segment in segments:
        label = label_of(segment["category_id"])
        if label in things and not segment["iscrowd"]:
            counted.append(label)
        if not (segment["iscrowd"] and crowd_as_ignore):
            expected[ids == segment["id"]] = label * 1000 + (
                0 if segment["iscrowd"] else counted.count(label)
            )
    return expected
