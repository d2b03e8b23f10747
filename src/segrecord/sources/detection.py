"""Choosing the format that fits a path, or naming the one that it has and that is not read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from segrecord.config.conversion import ConvertOptions
from segrecord.core.errors import DataError, Stop, UsageError, suggest
from segrecord.core.tasks import Task
from segrecord.formats.directories import IMAGE_SUFFIXES, folders_in, names_in, walk
from segrecord.formats.text_files import peek
from segrecord.sources import FORMATS, load
from segrecord.sources.base import Source
from segrecord.sources.masks.patterns import groups_and_command, is_pattern

_WRAPPERS = 2  # how many folders deep unzipping may have left a dataset
_MOST_FOLDERS = 200  # A folder with more subfolders than this holds data, and is not a wrapper.


class Fit(NamedTuple):
    """A format, and the path at which it fits."""

    format: str
    source: Source
    path: Path
    parts: Sequence[Path] = ()  # where it fits instead in each of these folders: its splits, or like parts
    others: Sequence[Fit] = ()  # the formats that fit too, and yield to this one

    def default_task(self) -> Task:
        of_path = getattr(self.source, "default_task", None)
        return of_path(self.parts[0] if self.parts else self.path) if of_path else self.source.TASKS[0]


def choose(path: Path, options: ConvertOptions, images: Path | None = None) -> Fit:
    """The one format that fits at `path`, or in a folder that it wraps."""
    format = "folders" if options.masks and options.format == "auto" else options.format
    if format != "auto" and format not in FORMATS:
        raise UsageError(f"there is no format '{format}'", suggest(format, ["auto", *FORMATS]))
    if not path.exists():
        raise UsageError(f"{path} does not exist", "Give a dataset's folder or its annotation file.")
    sources = {name: load(name) for name in (FORMATS if format == "auto" else [format])}
    if is_pattern(options.masks) or is_pattern(images):
        return _with_task([Fit("folders", load("folders"), path)], options.task)[0]
    fits = _nearest(path, sources, "detect") or (_nearest(path, sources, "detect_labels") if images else [])
    if not images and any(map(_yields_to, fits)):
        fits = [fit for fit in fits if not _is_bare_copy(fit)]
    if not fits and options.masks and format == "folders":
        fits = [Fit(format, sources[format], path)]
    if fits:
        return _best_fit(path, _with_task(fits, options.task))
    files = groups_and_command(path) if path.is_dir() else ""
    if (error := unsupported_format(path)) and "--masks" not in files.partition("try:")[2]:
        raise error
    looked_for = f"It needs {sources[format].LOOKS_FOR}. " if format != "auto" else ""
    raise DataError(f"{path} holds no dataset of a known layout", looked_for + files)


def _levels(path: Path) -> Iterator[list[Path]]:
    """The path, its subfolders, and theirs."""
    level = [path]
    yield level
    for _ in range(_WRAPPERS):
        level = [at for inner in map(folders_in, level) if len(inner) <= _MOST_FOLDERS for at in inner]
        yield level


def _nearest(path: Path, sources: Mapping[str, Source], method: str) -> list[Fit]:
    """The fits at the shallowest level that has any, and deeper ones in the `YIELDS_TO` of all those."""
    tests = {name: getattr(source, method) for name, source in sources.items() if hasattr(source, method)}
    fits: list[Fit] = []
    for level in _levels(path):
        fits += [Fit(name, sources[name], at) for at in level for name, test in tests.items() if test(at)]
        tests = {name: test for name, test in tests.items() if all(name in _yields_to(fit) for fit in fits)}
    return fits


def _yields_to(fit: Fit) -> Sequence[str]:
    return getattr(fit.source, "YIELDS_TO", ())


def _is_bare_copy(fit: Fit) -> bool:
    """Whether this is a COCO file that has no images, such as a conversion of another format's labels."""
    images = (at for at in walk(fit.path) if at.suffix.lower() in IMAGE_SUFFIXES)
    return fit.format == "coco" and fit.path.is_dir() and not any(images)


def _with_task(fits: list[Fit], task: Task | None) -> list[Fit]:
    """The fits whose format has this task, or else those whose objects can be painted into label maps."""
    suitable = [fit for fit in fits if task is None or task in fit.source.TASKS]
    if task and task.has_objects:  # Masks beside a file of objects are masks of classes.
        suitable = [fit for fit in suitable if fit.format != "folders"] or suitable
    if not suitable and task is Task.SEMANTIC:
        suitable = [fit for fit in fits if Task.INSTANCE in fit.source.TASKS]
    if not suitable:
        name, source, at = fits[0][:3]
        painted = [Task.SEMANTIC] if Task.INSTANCE in source.TASKS else []
        tasks = dict.fromkeys([*source.TASKS, *painted])
        raise UsageError(f"{at} is {name}, which has no task '{task}'", suggest(task, map(str, tasks)))
    return suitable


def _best_fit(path: Path, fits: list[Fit]) -> Fit:
    if path.is_file():  # COCO takes any JSON file, so that reading it can say what is wrong.
        fits = [fit for fit in fits if fit.format != "coco"] or fits
    outranked = {(name, fit.path) for fit in fits for name in getattr(fit.source, "OUTRANKS", ())}
    fits = [fit for fit in fits if (fit.format, fit.path) not in outranked]
    formats = {fit.format for fit in fits}
    yielding = [fit for fit in fits if formats.intersection(_yields_to(fit))]
    best = [fit for fit in fits if fit not in yielding]
    # The parts of a set of masks may lie deeper, as in roads_train/1/ and roads_val/2/.
    kinds = {(fit.format, fit.format == "folders" or fit.path.parent) for fit in best}
    if len(best) > 1 and len(kinds) == 1:
        parts = [fit.path for fit in best]
        best = [best[0]._replace(path=Path(commonpath(parts)), parts=parts)]
    if len(best) == 1:
        return best[0]._replace(others=[] if best[0].parts else yielding)
    if len({fit.format for fit in best}) == len(best):
        readings = {f"--format {fit.format}": f"{fit.source.LOOKS_FOR}, at {fit.path}" for fit in fits}
        raise Stop(f"{path} fits more than one dataset", readings)
    choices = "".join(f"\n  {fit.path} ({fit.format})" for fit in best[:20])
    raise DataError(f"{path} fits more than one dataset", f"Give one of these as SRC:{choices}")


# The formats that are not read, so that the error can say what to do about them

_FILES_OF_A_KIND = 3  # from each folder, for each format's endings
_AS_COCO = "Export the project as COCO, with polygons or masks."
_TO_COCO = "Convert it to COCO, or to a folder of PNG masks."
_TO_SLICES = "Save the slices as images/ and their labels as masks/ of PNG files."
_WRITE = "Read it in Python, and pass its samples to segrecord.write."
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")  # as in train.tfrecord-00000-of-00010
_JSON = (".json", ".jsonl", ".ndjson")
_TO_PNG = "Rasterize it to PNG masks."
_ARRAYS = (".h5", ".hdf5", ".npy", ".npz", ".mat")
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
# Each format's name, its files' endings, the remedy, and the patterns that its files all match. Those that
# are known by their content come first, since they say the most.
_UNSUPPORTED: tuple[tuple[str, tuple[str, ...], str, Sequence[bytes]], ...] = (
    ("segrecord's own records", ("manifest.json",), "They need no converting.", [b'"source_digest"']),
    ("Supervisely's format", _JSON, _AS_COCO, [b'"classTitle"']),
    ("Supervisely's format", ("meta.json",), _AS_COCO, [b'"classes"', b'"title"', b'"shape"']),
    ("a Labelbox export", _JSON, _TO_COCO, [b'"data_row"|"Labeled Data"|"DataRow ID"']),
    ("Label Studio's own JSON", _JSON, _AS_COCO, [b'"from_name"|"(polygon|brush|rectangle)labels"']),
    ("V7 Darwin's JSON", _JSON, _AS_COCO, [b'"schema_ref"|"slot_names"']),
    ("Datumaro's own JSON", _JSON, _AS_COCO, [b'"items"', b'"label_id"']),
    ("BDD100K's Scalabel JSON", _JSON, _TO_COCO, [b'"poly2d"|"box2d"']),
    ("a VIA 3 project", _JSON, "Export it from VIA 2, or convert it to COCO.", [b'"vid"', b'"xy"']),
    ("VIA's CSV export", (".csv",), "Export it as JSON.", [b"region_shape_attributes"]),
    ("Cityscapes' polygons", _JSON, "Add the labelIds PNG files.", [b'"imgHeight"', b'"polygon"']),
    ("GeoJSON", (*_JSON, ".geojson"), _TO_PNG, [b'"FeatureCollection"']),
    ("Create ML's boxes", _JSON, _AS_COCO, [b'"annotations"', rb'"coordinates"\s*:\s*\{']),
    ("Open Images' CSV", (".csv",), _TO_COCO, [b"ImageID", b"LabelName"]),
    ("the XML of MIT's LabelMe", (".xml",), _TO_COCO, [b"<annotation[ >]", b"<pt>"]),
    ("Pascal VOC's XML, which has only boxes", (".xml",), "Add masks.", [b"<annotation[ >]", b"<bndbox>"]),
    ("a TFRecord file", (".tfrecord", ".tfrecords", ".record"), "Convert its source dataset.", []),
    ("a NIfTI volume", (".nii", ".nii.gz"), _TO_SLICES, []),
    ("a DICOM file", (".dcm", ".dicom"), _TO_SLICES, []),
    ("an NRRD or MetaImage volume", (".nrrd", ".mha", ".mhd"), _TO_SLICES, []),
    ("a Parquet or Arrow table", (".parquet", ".arrow"), _WRITE, []),
    ("a file of HDF5, NumPy or MATLAB arrays", _ARRAYS, _WRITE, []),
    ("a shapefile", (".shp",), _TO_PNG, []),
    ("an archive that is still packed", _ARCHIVES, "Unpack it, and give the folder.", []),
    ("a video file", (".mp4", ".avi", ".mov", ".mkv"), "Save its frames as images, beside their labels.", []),
)


def unsupported_format(path: Path) -> DataError | None:
    """An error that names the format of this file, or of files near this folder's top, if it is known."""
    folders = [folder for level in _levels(path) for folder in level][:_MOST_FOLDERS]
    listed = {path.parent: [path.name]} if path.is_file() else {at: names_in(at, ("",)) for at in folders}
    for format, suffixes, remedy, marks in _UNSUPPORTED:
        for folder, names in listed.items():
            fitting = (name for name in names if _SHARD_NUMBER.sub("", name.lower()).endswith(suffixes))
            for file in (folder / name for name in islice(fitting, _FILES_OF_A_KIND)):
                if all(re.search(mark, peek(file)) for mark in marks):
                    cause = f"it looks like {format}, and convert does not read that"
                    return DataError(cause, remedy, file=file)
    return None
