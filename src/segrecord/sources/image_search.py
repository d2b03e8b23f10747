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
RENDERINGS = re.compile(r"(.*[-_ ])?(masks|vi[sz])|.*(visuali[sz]ation|preview|overlay|thumbnail)s?", re.I)
_MOST_COPIES = 16  # More namesakes are ambiguous.


class ImageIndex(FileIndex):
    """No tail leads to `RENDERINGS`, and no bare name to a copy: old/3.jpg is not a missing images/3.jpg."""

    def longest_tail(self, name: str) -> list[Path]:
        matches = super().longest_tail(name)
        if not 0 < len(matches) <= _MOST_COPIES or path_parts(name)[-2:-1] == [matches[0].parent.name]:
            return matches
        originals = [at for at in matches if at.parent not in self._copies]
        return originals if originals or len(matches) == 1 else matches

    @cached_property
    def files(self) -> list[Path]:
        depth = max(len(root.parts) for root in self._roots)
        return [at for at in super().files if not any(map(RENDERINGS.fullmatch, at.parts[depth:-1]))]

    @cached_property
    def _copies(self) -> set[Path]:
        """The folders, other than the usual ones, that repeat another's names."""
        images = [at for at in self.files if at.suffix.lower() in IMAGE_SUFFIXES]
        usual = {*self.bases, *(at.parent for at in images if at.parent.name.lower() in IMAGE_FOLDERS)}
        every = Counter(at.stem for at in images)
        photos = Counter(at.stem for at in images if at.parent in usual or at.suffix != ".png")  # no masks
        return {at.parent for at in images if (every if at.suffix == ".png" else photos)[at.stem] > 1} - usual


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
    """Reports and drops items that give one file different labels. Those that name it in full own it."""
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
                if name_of(item) in names:
                    cause = f"{image} is listed several times, with different labels"
                    raise BadItem(Kind.AMBIGUOUS_FILE, cause, remedy="Give each its image, or join them.")
                report.add(Kind.MISSING_FILE, f"'{name_of(item)}' is missing, and {image} is another's")
    return [item for item in items if id(item) not in refused]
