"""Cityscapes as downloaded or as its scripts prepare it, and CVAT's export of the same name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import Path

from segrecord.core.errors import DataError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.directories import files_in, folders_in
from segrecord.sources.base import Item, LabelReader, Listing, Request, Split
from segrecord.sources.cityscapes.labels import (
    CLASSES,
    LABEL_IDS,
    TRAIN_IDS,
    BackgroundLabels,
    InstanceLabels,
    own_classes,
)
from segrecord.sources.image_search import Named, folder_named, images_below, only, stem
from segrecord.sources.masks.class_tables import ClassTable, find_table, read_table
from segrecord.sources.masks.reading import MaskLabels, Reading, choose_reading, survey
from segrecord.sources.segments import PanopticFile, Scheme
from segrecord.sources.split_names import is_split, is_test

TASKS: tuple[Task, ...] = (Task.SEMANTIC, Task.PANOPTIC, Task.INSTANCE)
LOOKS_FOR = "leftImg8bit/ or imgsFine/ beside gtFine/ or gtCoarse/"
OUTRANKS = ("folders", "coco-panoptic")

_IMAGES, _CVAT_IMAGES = "leftImg8bit", "imgsFine"
_LABELS = {"fine": "gtFine", "coarse": "gtCoarse"}
_OFFICIAL_SIZES = {"train": 2975, "val": 500, "test": 1525, "train_extra": 19998}
_ENDING = re.compile(r"_leftImg8bit$|(_gt(Fine|Coarse))?_(labelIds|instanceIds|labelTrainIds)$")
# The best first: labelTrainIds are redrawn from the polygons, and differ a little from the official labels.
_FILE_KINDS = ("labelIds", "instanceIds", "labelTrainIds")


def detect(path: Path) -> bool:
    return any(_unpacked(path, name) for name in (_IMAGES, _CVAT_IMAGES, *_LABELS.values()))


def find_splits(request: Request) -> list[Split]:
    root, given = request.path, request.images
    tops = (_image_folders(given) or [given]) if given else _image_folders(root)
    if not tops:
        raise DataError(f"{root} has no {_IMAGES}/ folder", "Say where the images are with --images.")
    splits = []
    for top in tops:
        inner = folders_in(top)
        unsplit = files_in(top) or all(map(_is_city, inner))
        for name, folder in [("", top)] if unsplit else [(folder.name, folder) for folder in inner]:
            if not (name == "train_extra" and request.options.cityscapes_labels == "fine"):
                read = partial(_read, request, name, folder)
                splits.append(Split("" if name == "default" else name, folder, read))
    return splits


def _unpacked(root: Path, name: str) -> list[Path]:
    """The folders of this name: in the root, or in an archive's own folder, such as gtFine_trainvaltest."""
    archives = [folder for folder in folders_in(root) if folder.name.lower().startswith(f"{name.lower()}_")]
    direct = folder_named(root, name)
    outer = [direct, *archives] if direct else archives
    found = [folder_named(folder, name) or (folder if folder == direct else None) for folder in outer]
    return [folder for folder in found if folder]


def _image_folders(root: Path) -> list[Path]:
    return [*_unpacked(root, _IMAGES), *_unpacked(root / _CVAT_IMAGES, _IMAGES)]


def _is_city(folder: Path) -> bool:
    files = files_in(folder)
    return bool(files) and not is_split(folder.name) and files[0].name.startswith(f"{folder.name}_")


def _own_table(root: Path) -> ClassTable | None:
    file = find_table(root, names=("label_colors.txt", "label_color.txt"))
    if file is None and folder_named(root, _CVAT_IMAGES):
        raise DataError(
            f"{root} has {_CVAT_IMAGES}/, as CVAT's export does, so its label ids are its own and not "
            "Cityscapes'",
            "Restore the export's label_colors.txt, which names them.",
        )
    return own_classes(read_table(file)) if file else None


def _read(request: Request, split: str, folder: Path, report: Report) -> Listing:
    files = images_below(folder)
    # A name is the file's own, unless folders tell apart files that are named alike.
    nested = len({path.stem for path in files}) < len({stem(relative) for relative in files.values()})
    images = Named(files, partial(_name, nested))
    labels = _SplitLabels(request, split, nested, report)
    # The official test split has label files too, but they mark only what is never scored.
    held_back = (is_test(split) or split == "demoVideo") and not (labels.own and labels.top)
    if not held_back:
        labels.check(images.paths)
    items = []
    for name, paths in images.paths.items():
        with report.item(paths[0], f"image {name}"):
            image = only(paths)
            items.append(Item(name, image, files[image], None if held_back else labels.reader(name, image)))
    warnings = labels.warnings
    if not labels.own and _OFFICIAL_SIZES.get(split, len(files)) != len(files):
        official = f"Cityscapes' official split '{split}' has {_OFFICIAL_SIZES[split]:,}"
        warnings.append(f"{official} images, and this one has {len(files):,}.")
    return labels.scheme.listing(items, warnings)


def _name(nested: bool, relative: str) -> str:
    return _ENDING.sub("", stem(relative if nested else relative.rpartition("/")[2]))


def _doubts_of_label_ids(paths: Sequence[Path], reading: Reading) -> list[str]:
    """Low numbers are label ids too, but any real street has higher ones: sky, trees, people or cars."""
    low = set(range(len(CLASSES)))
    found = survey(paths, reading.by_color, lambda found: found.exceed(low))
    if found.exceed(low) or not any(found.values):
        return []
    return [
        f"the labelIds files hold no value above {max(found.values)}, so they may not hold Cityscapes' label "
        f"ids, as which they were read. {LABEL_IDS.remedy}"
    ]


class _SplitLabels:
    """One split's label files of every kind."""

    def __init__(self, request: Request, split: str, nested: bool, report: Report) -> None:
        self._request, self._split, self._report = request, split, report
        self.warnings: list[str] = []
        self._readings: dict[str, Reading] = {}
        self.own = _own_table(request.path)
        self.scheme = Scheme.of(self.own.categories if self.own else CLASSES, request)
        wanted = request.options.cityscapes_labels
        self._names = [_LABELS[wanted]] if wanted else list(_LABELS.values())
        tops = [top for name in self._names for top in _unpacked(request.path, name)]
        self.top = next((top for top in tops if (top / split).is_dir() or self._prepared_in(top)), None)
        found = images_below(self.top and self.top / split)
        self._files = {
            kind: Named(
                {path: relative for path, relative in found.items() if path.stem.endswith(f"_{kind}")},
                partial(_name, nested),
            )
            for kind in (_FILE_KINDS if request.task is Task.SEMANTIC else ("instanceIds",))
        }

    def check(self, names: Collection[str]) -> None:
        """Refuse a split that has no labels for the task, and note the labels that have no image."""
        best = next((files for files in self._files.values() if files.paths), None)
        if best:
            best.report_unpaired(names, self._report)
        elif self._prepared:
            self._prepared[0].report_unpaired(names, self._report)
        elif not (self.own and self.top):
            folders = " or ".join(f"{name}/{self._split}" for name in self._names)
            raise DataError(
                f"{self._request.path} has no {self._kinds()} in {folders}, and the task "
                f"'{self._request.task}' needs them",
                "Unpack the labels there, or choose splits with --split.",
            )

    def reader(self, name: str, image: Path) -> LabelReader:
        """The best labels of one image. Raises `BadItem`."""
        for kind, files in self._files.items():
            if path := files.get(name):
                if kind == "instanceIds":
                    return InstanceLabels([path], self.own or LABEL_IDS, self.scheme)
                return MaskLabels([path], image, self._table(kind), self._reading(kind))
        if self._prepared:
            file, label_of = self._prepared
            return file.labels(name, label_of, self.scheme)
        if self.own and self.top and not self._has_any_file(name):
            self._report.add(Kind.NO_LABEL_DRAWN, "it has no label files, like any image left blank in CVAT")
            return BackgroundLabels(self.scheme)
        raise BadItem(Kind.MISSING_LABEL, f"{self.top} has no {self._kinds()} for it")

    def _table(self, kind: str) -> ClassTable:
        return self.own or (LABEL_IDS if kind == "labelIds" else TRAIN_IDS)

    def _reading(self, kind: str) -> Reading:
        """A PNG optimizer may have turned gray files into palette files."""
        if kind not in self._readings:
            paths = [path for paths in self._files[kind].paths.values() for path in paths]
            self._readings[kind], warnings = choose_reading(paths, self._table(kind), self._request.options)
            self.warnings += warnings
            if kind == "labelIds" and not self.own:
                self.warnings += _doubts_of_label_ids(paths, self._readings[kind])
        return self._readings[kind]

    def _has_any_file(self, name: str) -> bool:
        return f"{name.rpartition('/')[2]}_gtFine" in self._drawn

    @cached_property
    def _drawn(self) -> set[str]:
        return {path.stem.rpartition("_")[0] for path in images_below(self.top and self.top / self._split)}

    def _kinds(self) -> str:
        return f"{', '.join(f'*_{kind}.png' for kind in self._files)} or panoptic files"

    def _prepared_in(self, top: Path) -> Path | None:
        pattern = rf"cityscapes_panoptic_{re.escape(self._split) or '.+?'}(_trainId)?"
        files = [file for file in files_in(top, (".json",)) if re.fullmatch(pattern, file.stem)]
        return max(files, key=lambda file: file.stem.endswith("_trainId"), default=None)

    @cached_property
    def _prepared(self) -> tuple[PanopticFile, dict[int, int]] | None:
        """The prepared panoptic file, and the label of each of its category ids."""
        path = self._prepared_in(self.top) if self.top and not self.own else None
        if path is None:
            return None
        file = PanopticFile(path, self._report)
        table = TRAIN_IDS if path.stem.endswith("_trainId") else LABEL_IDS
        label_of = {id: label for id, label in table.values.items() if label != table.ignore}
        for each in file.categories or ():
            if each.id not in label_of or CLASSES[label_of[each.id]].name != each.name:
                raise DataError(
                    f"{path} gives '{each.name}' the id {each.id}, which does not fit {table.origin}. Only "
                    "the name of a file of train ids ends in _trainId: rename the file and its folder."
                )
        return file, label_of
