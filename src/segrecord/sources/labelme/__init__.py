"""The JSON files of labelme and X-AnyLabeling, one for each image: finding them, their images and classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.tasks import Task
from segrecord.formats.text_files import read_item_json
from segrecord.sources.annotation_files import Sidecars, by_split, holds_sidecars, root_of
from segrecord.sources.base import Category, Embedded, Item, Listing, Request, Split
from segrecord.sources.image_search import IMAGE_FOLDERS
from segrecord.sources.labelme.shapes import NO_OBJECTS, File, LabelmeLabels, decode_base64, summaries
from segrecord.sources.masks.class_tables import find_names
from segrecord.sources.shapes import ALL_RECTANGLES, MASKS_AND_COCO

TASKS: tuple[Task, ...] = (Task.INSTANCE,)
LOOKS_FOR = "a JSON file for each image, with `shapes` and `imagePath`"
YIELDS_TO = MASKS_AND_COCO


@dataclass(frozen=True)
class _ImageData:
    """The copy of an image that labelme keeps in its JSON file."""

    container: Path
    size: int

    def read_bytes(self) -> bytes:
        return decode_base64(read_item_json(self.container, File).imageData, "its imageData")


def detect(path: Path) -> bool:
    return holds_sidecars(path, _fits)


def find_splits(request: Request) -> list[Split]:
    return [Split(each.name, each.origin, partial(_read, each, request)) for each in by_split(request, _fits)]


def _fits(text: bytes) -> bool:
    """A large `imageData` or `shapes` may hide any one of the keys from a look at the file's two ends."""
    keys = (b'"shapes"', b'"imagePath"', b'"imageData"', b'"imageHeight"', b'"shape_type"', b'"line_color"')
    return sum(key in text for key in keys) >= 2 and b'"category_id"' not in text


def _read(split: Sidecars, request: Request, report: Report) -> Listing:
    labels: dict[str, int] = {}  # All readers share it, and it is filled once every file has been seen.
    used: set[str] = set()
    kinds: set[str] = set()
    items = []
    for file in split.files:
        key = split.key(file)
        with report.item(file, f"image {key}"):
            content = read_item_json(file, File)
            for name, kind in summaries(content.shapes):
                used.add(name)
                kinds.add(kind)
            image = _image(file, content, split)
            name = image.name if isinstance(image, Path) else PureWindowsPath(content.imagePath or key).name
            size = (content.imageHeight or 0, content.imageWidth or 0)
            reader = LabelmeLabels((file,), labels, request.will_be_painted)
            items.append(Item(key, image, name, reader, size if min(size) > 0 else None))
    names = _class_names(used, [split.origin, root_of(request.path)], request.will_be_painted)
    labels.update((name, label) for label, name in enumerate(names))
    warnings = [*split.unlabelled(items), *[ALL_RECTANGLES] * (kinds == {"rectangle"})]
    items = split.without_borrowers(items, report)
    return Listing([Category(name, used=name in used) for name in names], items, warnings=warnings)


def _image(file: Path, content: File, split: Sidecars) -> Path | Embedded:
    """The file itself where it is surely the one, since labelme may have compressed its copy again."""
    stated = content.imagePath or ""
    named = split.named(file, stated)
    if named and named.stem == file.stem:
        return named
    namesake = split.namesake(file)
    if len(content.imageData) > len(b"null"):
        # A namesake of another type or in any other folder may be a mask or a preview.
        if namesake and namesake.name == PureWindowsPath(stated).name and _is_among_images(namesake, file):
            return namesake
        return _ImageData(file, len(content.imageData) * 3 // 4)
    if named and namesake and named != namesake:
        cause = f"its imagePath is {named}, but it is named after {namesake}"
        raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy="Correct its imagePath, or rename it.")
    return named or namesake or split.search(stated or file.stem)


def _is_among_images(image: Path, file: Path) -> bool:
    return image.parent == file.parent or image.parent.name.lower() in IMAGE_FOLDERS


def _class_names(used: set[str], folders: Sequence[Path], painted: bool) -> list[str]:
    """In the order of labels.txt, if there is one, and otherwise of the alphabet."""
    listed = find_names(*folders, *(folder.parent for folder in folders))
    names = dict.fromkeys([*listed.values(), *sorted(used)])
    return [name for name in names if name and (painted or name not in NO_OBJECTS)]
