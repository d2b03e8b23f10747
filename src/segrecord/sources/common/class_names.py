"""The plain lists of class names that labelling tools keep beside their labels."""

from __future__ import annotations

from pathlib import Path

from segrecord.sources.common.class_tables import read_names
from segrecord.sources.common.walking import names_in

NAME_FILES = ("classes.txt", "labels.txt", "class_names.txt", "obj.names", "classes.names", "_darknet.labels")


def find_names(*folders: Path) -> dict[int, str]:
    """The names, by number, in the first of these folders to have a list."""
    file = find_name_file(*folders)
    return dict(sorted(read_names(file).items())) if file else {}


def find_name_file(*folders: Path) -> Path | None:
    """The list in the first of these folders to have one."""
    for folder in folders:
        present = {name.lower(): name for name in names_in(folder, (*NAME_FILES, ".names"))}
        for name in (*NAME_FILES, *(each for each in present if each.endswith(".names"))):
            if name in present:
                return folder / present[name]
    return None
