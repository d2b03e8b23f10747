"""One line of a class table, read in a given form. `table_rows` chooses the form for the whole table."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple, Optional

SEPARATORS = "\t;,:=|\uff1b\uff0c\uff1a"  # The last three are ; , and : as Chinese and Japanese have them.

_NUMBER = re.compile(r"-?\d{1,9}(\.0*)?", re.ASCII)
_HEX = re.compile(r"#([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})", re.I)
# Numbers that are columns, not a part of a name: set off by a separator, several in a row, or a color.
_STRAY_NUMBERS = re.compile(
    rf"^-?\d+( *[{SEPARATORS}]| +\d+\b)|([{SEPARATORS}] *|\b\d+ +)-?\d+(\.\d+)?[)\]]?$|{_HEX.pattern}",
    re.I,
)


class Row(NamedTuple):
    """One line of a table."""

    name: str
    value: Optional[int] = None
    rgb: tuple[int, ...] = ()


def by_columns(
    separator: str, count: int, name: int, value: int | None, color: Sequence[int], line: str
) -> Row | None:
    cells = cells_of(line, separator)
    while len(cells) > count and not cells[-1].strip():
        cells.pop()
    surplus = len(cells) - count
    if surplus > 0:  # A color, or else the name, holds the separator without quotes.
        wide = color[0] if len(color) == 1 and surplus == 2 else name
        cells[wide : wide + surplus + 1] = [separator.join(cells[wide : wide + surplus + 1])]
        if wide == name and _STRAY_NUMBERS.search(cells[name].strip()):
            return None
    cells += [""] * -surplus
    number = [] if value is None else numbers_in(cells[value])
    painted = " ".join(cells[index] for index in color).strip()
    rgb = numbers_in(painted)
    if not cells[name].strip() or len(number) != (value is not None) or len(rgb) != (3 if painted else 0):
        return None
    return Row(unquoted(cells[name]), number[0] if number else None, tuple(rgb))


def by_form(before: int, after: int, line: str, value_last: bool = False) -> Row | None:
    """The line as a name between so many numbers, whichever separator it has."""
    for separator in f"{SEPARATORS} " if before or after else "\t":
        cells = cells_of(line, separator)
        leading, trailing = _take(cells, before, 0), _take(cells, after, -1)
        name = re.sub(r"^(->?|=>) | (->?|=>)$", "", separator.join(cells).strip(f"{SEPARATORS} "))
        if leading is None or trailing is None or not name:
            continue
        if f'"{name}"' in line or not _STRAY_NUMBERS.search(name):
            numbers = [*leading, *trailing]
            value = numbers.pop(-1 if value_last else 0) if len(numbers) % 3 else None
            return Row(unquoted(name), value, tuple(numbers))
    return None


def _take(cells: list[str], count: int, end: int) -> list[int] | None:
    """Remove exactly so many numbers from one end of the cells."""
    numbers: list[int] = []
    while len(numbers) < count and cells:
        cell = cells.pop(end)
        found = numbers_in(cell)
        if not found and cell.strip(f"{SEPARATORS} "):
            return None
        numbers = [*found, *numbers] if end else [*numbers, *found]
    return numbers if len(numbers) == count else None


def cells_of(line: str, separator: str) -> list[str]:
    spaced = separator == " "
    text = line.replace("\t", " ") if spaced else line
    return next(csv.reader([text], delimiter=separator, skipinitialspace=spaced or '"' in line))


def numbers_in(cell: str) -> list[int]:
    """The numbers of a cell that holds nothing else: 7, (0, 64, 128) or #004080."""
    text = cell.strip(f"{SEPARATORS} ").removeprefix("rgb").strip("()[] ")
    if color := _HEX.fullmatch(text):
        return [int(channel, 16) for channel in color.groups()]
    parts = re.split(r"[\s,]+", text)
    return [int(part.partition(".")[0]) for part in parts] if all(map(_NUMBER.fullmatch, parts)) else []


def unquoted(name: str) -> str:
    return re.sub(r"^'(.+)'$", r"\1", name.strip())
