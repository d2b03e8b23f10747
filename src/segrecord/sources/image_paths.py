"""From the file names in annotations to files inside the dataset."""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from segrecord.problems import BadItem, Kind
from segrecord.sources.walking import walk


class ImageFinder:
    """Tries a name in the `likely` folders, then searches `roots` for it. It never looks anywhere else."""

    def __init__(self, roots: Sequence[Path], likely: Sequence[Path]) -> None:
        self._roots = roots
        self._likely = [folder for folder in dict.fromkeys([*likely, *roots]) if folder.is_dir()]

    def find(self, *names: str) -> Path:
        """The file that the first of `names` to match anything means. Raises `BadItem`."""
        paths = [_parts(name) for name in names]
        for name, parts in zip(names, paths):
            if parts and ".." not in parts and name[0] not in "/\\":
                for folder in self._likely:
                    if os.path.isfile(os.path.join(folder, *parts)):
                        return folder.joinpath(*parts)
        for name in names:
            for parts in (_parts(name), _parts(unquote(name))):
                matches = self._closest(parts) if parts else []
                if len(matches) > 1:
                    listed = ", ".join(map(str, matches[:3]))
                    raise BadItem(Kind.AMBIGUOUS_FILE, f"'{name}' matches {len(matches)} files: {listed}")
                if matches:
                    return matches[0]
        roots = " or ".join(map(str, self._roots))
        raise BadItem(Kind.MISSING_FILE, f"the image '{names[0]}' is missing: no such file is under {roots}")

    def _closest(self, parts: list[str]) -> list[Path]:
        """The files of this name whose folders agree longest with `parts`, in the likeliest place."""
        wanted = [_fold(part) for part in reversed(parts)]

        def closeness(path: Path) -> tuple[int, int, bool]:
            pairs = zip(wanted, map(_fold, reversed(path.parts)))
            shared = next((n for n, (left, right) in enumerate(pairs) if left != right), len(wanted))
            place = next(n for n, folder in enumerate(self._likely) if folder in path.parents)
            return shared, -place, path.name == parts[-1]

        ranked = {path: closeness(path) for path in self._by_name.get(wanted[0], [])}
        best = max(ranked.values(), default=None)
        return [path for path, rank in ranked.items() if rank == best]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in dict.fromkeys(path for root in self._roots for path in walk(root)):
            files[_fold(path.name)].append(path)
        return files


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _fold(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()
