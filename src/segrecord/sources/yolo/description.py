"""The YAML file that describes a YOLO dataset: its classes, and where its splits lie."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from segrecord.core.errors import DataError
from segrecord.core.files import decode_text
from segrecord.core.limits import MAX_CONFIG_BYTES
from segrecord.formats.directories import names_in
from segrecord.formats.text_files import peek
from segrecord.sources.split_names import is_split

_SUFFIXES = (".yaml", ".yml")
_MOST_FILES = 50
_MOST_CLASSES = 100_000
_CLASSES_KEY = re.compile(rb"""(?:^|[\s{,\xbf\xfe\xff])["']?(?:names|nc)["']?\s*:""")
_NOTHING = ("", "null", "~", "None")


@dataclass(frozen=True)
class Description:
    names: dict[int, str]  # by number; empty if the file gives only their count
    count: int
    path: str
    splits: dict[str, list[str]]  # each one's folders and lists of images


def description_files(path: Path) -> list[Path]:
    """This file, or those of this folder, that declare classes."""
    names = (
        [path.name] * path.name.lower().endswith(_SUFFIXES) if path.is_file() else names_in(path, _SUFFIXES)
    )
    folder = path.parent if path.is_file() else path
    texts = {folder / name: peek(folder / name, 2**16) for name in names[:_MOST_FILES]}
    # A model's YAML file has `nc` too.
    return [file for file, text in texts.items() if _CLASSES_KEY.search(text) and b"backbone:" not in text]


def read_description(path: Path) -> Description:
    content = _load(path)
    if "kpt_shape" in content:
        raise DataError(
            f"{path} describes a YOLO pose dataset, which has keypoints and no masks", "Export polygons."
        )
    if "masks_dir" in content:
        raise DataError(
            f"{path} describes a dataset of PNG masks", "Convert its folder with --format folders."
        )
    names = _names(path, content.get("names"))
    count = content.get("nc") or str(len(names))
    if not (isinstance(count, str) and re.fullmatch(r"[0-9]{1,9}", count) and int(count) <= _MOST_CLASSES):
        raise DataError("nc is not a count of classes", "Correct or remove it.", file=path)
    if names and int(count) != len(names):
        raise DataError(f"{path} has {len(names)} names, but nc is {count}", "Correct the one that is wrong.")
    splits = {key: _texts(value) for key, value in content.items() if isinstance(key, str) and is_split(key)}
    return Description(
        names,
        int(count),
        "".join(_texts(content.get("path"))),
        {key: value for key, value in splits.items() if value},
    )


def _load(path: Path) -> dict[Any, Any]:
    """Every value stays text, so that classes named `no` or `007` keep their names."""
    try:
        if path.stat().st_size > 4 * MAX_CONFIG_BYTES:
            raise DataError(
                f"{path} is past the limit of {4 * MAX_CONFIG_BYTES:,} bytes. Does it describe a dataset?"
            )
        content = YAML(typ="base").load(decode_text(path.read_bytes()))
    except UnicodeError:
        raise DataError("the text is not UTF-8", "Save the file as UTF-8.", file=path) from None
    except RecursionError:
        raise DataError(f"{path}: its nesting is past the limit. Does it describe a dataset?") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        raise DataError(
            f"{where}{getattr(error, 'problem', None) or error}", "Correct the YAML.", file=path
        ) from None
    if not isinstance(content, dict):
        raise DataError(f"{path} is not lines of `key: value`. It needs `names` and `train`.")
    return content


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each.strip() for each in values if isinstance(each, str) and each.strip() not in _NOTHING]


def _names(path: Path, names: Any) -> dict[int, str]:
    if not names:
        return {}
    pairs = list(names.items()) if isinstance(names, dict) else list(enumerate(names))
    plain = all(
        re.fullmatch(r"[0-9]{1,9}", str(key)) and isinstance(name, str) and name.strip()
        for key, name in pairs
    )
    if isinstance(names, str) or not plain:
        raise DataError(
            "names is not a list of names, or lines such as `0: person`", "Correct it.", file=path
        )
    return dict(sorted((int(key), name.strip()) for key, name in pairs))
