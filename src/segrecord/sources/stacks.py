"""Several `--images`: finding the files whose bands are stacked on those of each image.

    --images 'rgb/{n}.png' --images 'depth/{n}.png'     patterns pair files by the fields that they share
    --images S2 --images S1                             folders pair them by name, less an ending that all
                                                        files of a folder have, as _S1Hand in a_S1Hand.tif

The first `--images` says which images there are, in any format's own way.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from segrecord.core.errors import UsageError
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.sources.base import Item
from segrecord.sources.masks.patterns import is_pattern, matches, shared_fields
from segrecord.sources.named_files import images_below, only, stem


class Stacker:
    """Gives items their `further_images`. Patterns lie under `root`."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        if len(set(map(is_pattern, images))) > 1 or len(set(images)) < len(images):
            remedy = "Give a pattern for each, or a folder for each, and each once."
            raise UsageError(f"the --images {', '.join(map(str, images))} cannot be stacked", remedy)
        pair: Callable[..., _Pairs] = _by_fields if is_pattern(images[0]) else _by_name
        self._further = [(other, *pair(root, images[0], other)) for other in images[1:]]

    def stacked(self, items: Sequence[Item], report: Report) -> list[Item]:
        """The items that have all their files. `report` gets the others."""
        kept = []
        for item in items:
            with report.item(item.image_file, f"image {item.key}"):
                files = []
                for where, links, by_link in self._further:
                    if not (own := by_link.get(links.get(item.image_file, ""))):
                        cause, remedy = (
                            f"it has no file in {where}",
                            "Restore that file, or remove the image.",
                        )
                        raise BadItem(Kind.MISSING_FILE, cause, remedy=remedy)
                    files.append(only(own))
                kept.append(replace(item, further_images=tuple(files)))
        return kept


# What links each of the first images to its further file, and the further files that have each link.
_Pairs = tuple[dict[Path, Hashable], dict[Hashable, list[Path]]]


def _by_fields(root: Path, first: Path, other: Path) -> _Pairs:
    shared = shared_fields(str(first), str(other), "depth/{name}.png")
    ours, theirs = (
        {
            path: tuple(fields[name] for name in shared)
            for path, fields in matches(root, str(one), [str(rival)]).items()
        }
        for one, rival in ((first, other), (other, first))
    )
    return dict(ours), _inverted(dict(theirs))


def _by_name(root: Path, first: Path, other: Path) -> _Pairs:
    ours, theirs = ({path: stem(name) for path, name in images_below(at).items()} for at in (first, other))
    if set(ours.values()).isdisjoint(theirs.values()):
        readings = [(a, b) for a in _without_endings(ours) for b in _without_endings(theirs)]
        ours, theirs = max(readings, key=lambda pair: len(set(pair[0].values()) & set(pair[1].values())))
    return dict(ours), _inverted(dict(theirs))


def _without_endings(names: dict[Path, str]) -> list[dict[Path, str]]:
    """The names as they are, and without one, two or more of the words that all of them end in.

    A word that starts with a digit stays, since the 7 of chip_7_rgb tells one image from another.
    """
    words = [re.findall(r"[_. -][^_. /-]*", name.rpartition("/")[2])[::-1] for name in names.values()]
    shared = takewhile(lambda same: len(set(same)) == 1 and same[0][1:2].isalpha(), zip(*words))
    common = [same[0] for same in shared][::-1]
    endings = ("".join(common[start:]) for start in range(len(common), -1, -1))
    return [{path: name.removesuffix(ending) for path, name in names.items()} for ending in endings]


def _inverted(links: dict[Path, Hashable]) -> dict[Hashable, list[Path]]:
    files: dict[Hashable, list[Path]] = {}
    for path, link in links.items():
        files.setdefault(link, []).append(path)
    return files
