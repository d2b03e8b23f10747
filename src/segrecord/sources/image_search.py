"""Finding a split's images from the names that its annotations give them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.directories import IMAGE_SUFFIXES
from segrecord.formats.file_index import FileIndex, path_parts
from segrecord.sources.base import Item
from segrecord.sources.named_files import stem

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
RENDERINGS = re.compile(r"(.*[-_ ])?(masks|vi[sz]|(visuali[sz]ation|preview|overlay|thumbnail)s?)", re.I)


class ImageIndex(FileIndex):
    """A file name alone does not lead into a folder of copies: viz/3.jpg is never a missing images/3.jpg."""

    def longest_tail(self, name: str) -> list[Path]:
        matches = super().longest_tail(name)
        if not matches or path_parts(name)[-2:-1] == [matches[0].parent.name]:
            return matches
        originals = [path for path in matches if path.parent not in self._copies]
        return originals if originals or len(matches) == 1 else matches

    def images(self) -> list[Path]:
        """Every image outside the folders of copies."""
        return [
            at for at in self.files if at.suffix.lower() in IMAGE_SUFFIXES and at.parent not in self._copies
        ]

    @cached_property
    def _copies(self) -> set[Path]:
        """Apart from the usual folders of images: those named as renderings, and those that repeat a name."""
        images = [path for path in self.files if path.suffix.lower() in IMAGE_SUFFIXES]
        folders = {path.parent for path in images}
        usual = {at for at in folders if at in self.bases or at.name.lower() in IMAGE_FOLDERS}
        stems = {path.stem for path in images if path.parent in usual}
        names = Counter(path.name for path in images)
        repeating = {path.parent for path in images if names[path.name] > 1 or path.stem in stems}
        return {at for at in folders - usual if at in repeating or RENDERINGS.fullmatch(at.name)}


def keyed_by_name(items: Sequence[Item]) -> list[Item]:
    """Items whose keys are their file names: without the ending, unless two differ only in that."""
    names = ["/".join(path_parts(item.file_name)) for item in items]
    stems = [name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name for name in names]
    counts = Counter(stems)
    return [
        replace(item, key=short if counts[short] == 1 else name)
        for item, name, short in zip(items, names, stems)
    ]


def with_own_images(
    origin: Path,
    items: Sequence[Item],
    report: Report,
    name_of: Callable[[Item], str] = lambda item: item.file_name,
    labels_of: Callable[[Item], Hashable] = id,
) -> list[Item]:
    """The items, less those that lead to one file with different labels. Those are reported.

    A file belongs to the entries that name it in full: a/1.jpg is not the missing b/1.jpg.
    """
    by_image = defaultdict(list)
    for item in items:
        by_image[item.image].append(item)
    refused = set()
    for image, rivals in [pair for pair in by_image.items() if len(pair[1]) > 1]:
        whole = stem(str(image))
        owners = [it for it in rivals if whole.endswith(stem("/".join(["", *path_parts(name_of(it))])))]
        names = set(map(name_of, owners or rivals))
        agree = (owners or len(names) == 1) and len(set(map(labels_of, owners or rivals))) == 1
        for item in [item for item in rivals if not agree or name_of(item) not in names]:
            refused.add(id(item))
            with report.item(origin, f"image {item.key}"):
                if name_of(item) not in names:
                    raise BadItem(
                        Kind.MISSING_FILE, f"'{name_of(item)}' is missing, and {image} is another's"
                    )
                cause = f"{image} is listed several times, with different labels"
                raise BadItem(
                    Kind.AMBIGUOUS_FILE, cause, remedy="Give each entry its own image, or join them."
                )
    return [item for item in items if id(item) not in refused]
