"""Naming the formats that are not read, so that the error can say what to do about them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from segrecord.formats.directories import folders_in, names_in
from segrecord.formats.text_files import peek

_MOST_FOLDERS = 200
_FILES_OF_A_KIND = 3  # from each folder, for each format's endings
_AS_COCO = "Export the project as COCO, with polygons or masks."
_TO_COCO = "Convert it to COCO, or to a folder of PNG masks."
_TO_SLICES = "Save the slices as images/ and their labels as masks/ of PNG files."


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    remedy: str
    marks: tuple[bytes, ...] = ()  # patterns that its files all match


_JSON = (".json", ".jsonl", ".ndjson")
# Those that are known by their content come first, since they say the most.
_FORMATS = (
    _Format("segrecord's own records", ("manifest.json",), "They need no converting.", (b'"source_digest"',)),
    _Format("Supervisely's format", _JSON, _AS_COCO, (b'"classTitle"',)),
    _Format("Supervisely's format", ("meta.json",), _AS_COCO, (b'"classes"', b'"title"', b'"shape"')),
    _Format("a Labelbox export", _JSON, _TO_COCO, (b'"data_row"|"Labeled Data"|"DataRow ID"',)),
    _Format("Label Studio's own JSON", _JSON, _AS_COCO, (b'"from_name"|"(polygon|brush|rectangle)labels"',)),
    _Format("V7 Darwin's JSON", _JSON, _AS_COCO, (b'"schema_ref"|"slot_names"',)),
    _Format("Datumaro's own JSON", _JSON, _AS_COCO, (b'"items"', b'"label_id"')),
    _Format("BDD100K's Scalabel JSON", _JSON, _TO_COCO, (b'"poly2d"|"box2d"',)),
    _Format("a VIA 3 project", _JSON, "Export it from VIA 2, or convert it to COCO.", (b'"vid"', b'"xy"')),
    _Format("VIA's CSV export", (".csv",), "Export it as JSON.", (b"region_shape_attributes",)),
    _Format("Cityscapes' polygons", _JSON, "Add the labelIds PNG files.", (b'"imgHeight"', b'"polygon"')),
    _Format("GeoJSON", (*_JSON, ".geojson"), "Rasterize it to PNG masks.", (b'"FeatureCollection"',)),
    _Format("Create ML's boxes", _JSON, _AS_COCO, (b'"annotations"', rb'"coordinates"\s*:\s*\{')),
    _Format("Open Images' CSV", (".csv",), _TO_COCO, (b"ImageID", b"LabelName")),
    _Format("the XML of MIT's LabelMe", (".xml",), _TO_COCO, (b"<annotation[ >]", b"<pt>")),
    _Format(
        "Pascal VOC's XML, which has only boxes",
        (".xml",),
        "Add the masks in SegmentationClass/ or SegmentationObject/.",
        (b"<annotation[ >]", b"<bndbox>"),
    ),
    _Format(
        "a TFRecord file",
        (".tfrecord", ".tfrecords", ".record"),
        "Convert the dataset that it was made from.",
    ),
    _Format("a NIfTI volume", (".nii", ".nii.gz"), _TO_SLICES),
    _Format("a DICOM file", (".dcm", ".dicom"), _TO_SLICES),
    _Format("an NRRD or MetaImage volume", (".nrrd", ".mha", ".mhd"), _TO_SLICES),
    _Format("a Parquet or Arrow table", (".parquet", ".arrow"), _TO_COCO),
    _Format("a file of HDF5, NumPy or MATLAB arrays", (".h5", ".hdf5", ".npy", ".npz", ".mat"), _TO_COCO),
    _Format("a shapefile", (".shp",), "Rasterize it to PNG masks."),
    _Format(
        "an archive that is still packed",
        (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"),
        "Unpack it, and give the folder.",
    ),
    _Format(
        "a video file", (".mp4", ".avi", ".mov", ".mkv"), "Save its frames as images, beside their labels."
    ),
)


def recognise(path: Path) -> str:
    """A message that names the format of this file, or of files near the top of this folder; or nothing."""
    if path.is_file():
        listed = [(path.parent, [path.name])]
    else:
        listed = [(folder, names_in(folder, ("",))) for folder in islice(_folders(path), _MOST_FOLDERS)]
    for format in _FORMATS:
        for folder, names in listed:
            fitting = (name for name in names if _bare(name).endswith(format.suffixes))
            for file in (folder / name for name in islice(fitting, _FILES_OF_A_KIND)):
                if not format.marks or _matches(file, format.marks):
                    return f"{file} looks like {format.name}, and convert does not read that. {format.remedy}"
    return ""


def _folders(top: Path) -> Iterator[Path]:
    waiting = deque([top])
    while waiting:
        yield waiting[0]
        waiting += folders_in(waiting.popleft())[:_MOST_FOLDERS]


def _bare(name: str) -> str:
    """Without a shard's number, as in train.tfrecord-00000-of-00010."""
    name = name.lower()
    return name.rsplit("-", 3)[0] if "-of-" in name and name[-1].isdigit() else name


def _matches(file: Path, marks: tuple[bytes, ...]) -> bool:
    text = peek(file)
    return all(re.search(mark, text) for mark in marks)
