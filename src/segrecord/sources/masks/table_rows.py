"""Parsing the text of a class table into rows.

The rule is that each line is a name with the same numbers around it as the other lines have. One number is
the class's value in the masks, and three are its color. A heading says which column is which.

    road            7 road          road:128,64,128         id,name,r,g,b
    car             26 car          car:0,0,142             7,road,128,64,128

`_form` chooses one parser for the whole table. A line that this parser refuses is an error, and never a name.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Optional

from segrecord.core.errors import DataError
from segrecord.core.labels import is_background
from segrecord.core.limits import MAX_CLASSES
from segrecord.formats.text_files import read_text

_SEPARATORS = "\t;,:=|\uff1b\uff0c\uff1a"  # The last three are ; , and : as Chinese and Japanese have them.

_NUMBER = re.compile(r"-?\d{1,9}(\.0*)?", re.ASCII)
_HEX = re.compile(r"#([0-9a-f]{2})([0-9a-f]{2})([0-9a-f]{2})", re.I)
# Numbers that are columns, not a part of a name: set off by a separator, several in a row, or a color.
_STRAY_NUMBERS = re.compile(
    rf"^-?\d+( *[{_SEPARATORS}]| +\d+\b)|([{_SEPARATORS}] *|\b\d+ +)-?\d+(\.\d+)?[)\]]?$|{_HEX.pattern}",
    re.I,
)

HEADING_OR_CLASS = {"--table-heading yes": "it is a heading", "--table-heading no": "it is the class 0"}
_LONGEST_LINE = 500
_SAMPLE_LINES = 2000  # that decide the form
_TITLE_LINES = 3  # that may stand above a heading
# How many numbers stand before and after the name.
_FORMS = ((4, 0), (1, 3), (0, 4), (3, 1), (3, 0), (0, 3), (1, 0), (0, 1))
# For a form of so many numbers, the forms that are left if its value is really a part of the name.
_WITHOUT_VALUE = {1: ((0, 0),), 4: ((3, 0), (0, 3))}
# Headings, in lower case and without spaces, the most telling first.
_NAME = ("name", "classname", "labelname", "categoryname", "class", "label", "category")
_PLURALS = ("names", "classnames", "labelnames", "classes", "labels", "categories", "classlist", "labellist")
_TRANSLATIONS = ("klasse", "klassen", "classe", "clase", "clases", "类别", "类名", "名称")
_NAME_LIST = _NAME + _PLURALS + _TRANSLATIONS
_VALUE = ("pixelvalue", "value", "pixel", "id", "idx", "index", "classid", "labelid", "categoryid", "trainid")
_COLOR = ("color", "colour", "rgb", "colorrgb", "hex")
_CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))
_HEADINGS = {*_NAME_LIST, *_VALUE, *_COLOR, *(word for channel in _CHANNELS for word in channel)}

# From # or // to the end of the line. "crack #2", "#804080" and text in quotes are no comments.
_COMMENT = re.compile(r"(?:^#|^//|\s#(?!\d+\b)|\s//)(?![0-9a-fA-F]{6}\b)(?=[^\"]*(?:\"[^\"]*\"[^\"]*)*$).*")
# A list or a dict, copied from a program.
_LITERAL = re.compile(r"\s*(?:\w+ *= *)?(?:\[([^][]*)\]|\{([^{}]*)\})\s*")
# CVAT's label:color:parts:actions, whose heading is a comment. People leave out the last two columns.
_RGB = r" *\d+[, ]+\d+[, ]+\d+ *"
_CVAT_LINE = re.compile(rf"[^:]+:({_RGB}| *):.*|(?!\d+[ ,]+\D)[^:]+:{_RGB}")
# What a spreadsheet takes for a formula. An apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*[=+@\t\r-]")


class TableRow(NamedTuple):
    """One line of a table: "7,road,128,64,128" is TableRow("road", 7, (128, 64, 128))."""

    name: str
    value: Optional[int] = None
    rgb: tuple[int, ...] = ()


_Parser = Callable[[str], Optional[TableRow]]  # It gives None for a line that has another form.


def read_rows(path: Path, second: bool = False, heading: bool = False) -> list[TableRow]:
    """The table's rows. With `second`, by the less likely reading where its text allows two.

    A first line "label" may be a class and not a heading, "Objets" a heading above "background", and
    "Boeing 737" a name. Of the columns "id" and "trainId", either may hold the values.
    With `heading`, the first line is no class.
    """
    if second and not heading and (plain := as_plain_list(path)):
        return [TableRow(name) for name in plain]
    numbered_lines = _lines(path)
    lines = list(numbered_lines.values())
    if len(lines) == 1:
        if len(_HEADINGS.intersection(map(_word, re.split(f"[{_SEPARATORS}]", lines[0])))) > 1:
            raise DataError(f"{path} has a heading and no classes", "Write one class on each line below it.")
        if names := _names_in_one_line(lines[0]):
            return [TableRow(name) for name in names]
    start, parse = _form(lines, second)
    start, parse = (1, _shared_form(lines[1:])) if heading and not start and lines[1:] else (start, parse)
    rows = []
    for number, line in list(numbered_lines.items())[start:]:
        row = parse(line)
        if row is None:
            example = next(filter(parse, lines[start:]), "1,road")
            cause = f"'{line}' does not have the form of the other lines, such as '{example}'"
            remedy = "Correct it, quote a name with numbers, or add a heading such as value,name,r,g,b."
            raise DataError(cause, remedy, file=path, item=f"line {number}")
        if not all(0 <= channel <= 255 for channel in row.rgb):
            cause = f"'{line}' has a color value above 255"
            raise DataError(cause, "Correct it.", file=path, item=f"line {number}")
        rows.append(row)
    return rows


def as_plain_list(path: Path) -> list[str]:
    """The lines as they stand, if `read_rows` may have taken a class for a heading, or a name for a value."""
    lines = list(_lines(path).values())
    plain = [row.name for line in lines if (row := _by_form(0, 0, line))]
    if len(set(plain)) < len(lines) or len(lines) < 2:
        return []
    if lines[0].isalpha() and _word(lines[0]) in _NAME_LIST:
        return [] if is_background(lines[1]) or _has_numbers(lines[1:]) else plain
    values = [(_by_form(0, 1, line) or TableRow("")).value or 0 for line in lines]
    return plain if min(values) >= len(lines) and 255 not in values else []


def _lines(path: Path) -> dict[int, str]:
    """Lines by number, without comments and empty rows. labelme's `__ignore__` takes no place in a list."""
    text = re.sub("(?<=\\d)[\xa0\u3000]|[\xa0\u3000](?=\\d)", " ", read_text(path))
    if (literal := _LITERAL.fullmatch(text)) and re.search("['\"]", text):
        text = re.sub(r""", *(?=['"]|\d+:)""", "\n", literal[1] or literal[2])
    lines = text.splitlines()
    if len(lines) > MAX_CLASSES + 1000:  # Parsing so many takes long.
        raise DataError(f"{path} has {len(lines):,} lines", f"List at most {MAX_CLASSES:,} classes.")
    kept = {}
    if all(len(line) <= _LONGEST_LINE and "\0" not in line for line in lines):
        for number, line in enumerate(lines, 1):
            line = _COMMENT.sub("", line.strip()).strip()
            if line.strip(f'{_SEPARATORS} "-') not in ("", "__ignore__") and not re.fullmatch("sep=.", line):
                kept[number] = line
    if not kept:
        raise DataError(f"{path} is not a list of classes", "Write one name on each line.")
    return kept


def _form(lines: Sequence[str], second: bool) -> tuple[int, _Parser]:
    """The index of the first line that is a class, and the parser for the lines from there."""
    if all(map(_CVAT_LINE.fullmatch, lines)):
        return 0, partial(_by_columns, ":", 4, 0, None, [1])
    if len(lines) > 1 and _word(lines[0]) in _NAME_LIST and not re.search(r"\d", lines[0]):
        return 1, _shared_form(lines[1:])
    for start in range(1, min(len(lines), _TITLE_LINES + 2)):
        separator = next((mark for mark in _SEPARATORS if mark in lines[start - 1]), " ")
        words = [_word(cell) for cell in _cells_of(lines[start - 1], separator)]
        columns = start == 1 and separator != " " and all(separator in line for line in lines)
        named = columns and bool(set(_NAME_LIST).intersection(words)) and not re.search(r"\d", lines[0])
        heading = named or _is_heading(words, separator, lines[start:])
        if heading and (start == 1 or _HEADINGS.intersection(words)):
            return start, _headed_form(words, separator, lines[start:], second) or _shared_form(lines[start:])
    parse = _shared_form(lines)
    above_background = len(lines) > 2 and is_background(lines[1]) and parse(lines[1]) == TableRow(lines[1])
    return int(second and above_background), parse


def _is_heading(words: Sequence[str], separator: str, below: Sequence[str]) -> bool:
    """A heuristic: whether these words name the columns of the lines below them."""
    if len(words) < 2 or any(word.isdigit() for word in words):
        return False
    telling = {*_NAME_LIST, *_VALUE}.intersection(words)
    if separator == " ":  # "red label" is a class, unless numbers stand below it.
        known = len(_HEADINGS.intersection(words)) >= max(2, len(words) / 3)
        return bool(telling) and known and _has_numbers(below)
    if telling and (len(_HEADINGS.intersection(words)) > 1 or _has_numbers(below)):
        return True
    # A heading in any language is words above columns of numbers. Leaving it out is safe where the rows state
    # the value 0, or have colors, because it then shifts no label.
    rows = filter(None, map(_shared_form(below), below))
    columns = len(words) == len(_cells_of(below[0], separator)) and all(words)
    return columns and any(row.value == 0 or (row.value is None and row.rgb) for row in rows)


def _has_numbers(lines: Sequence[str]) -> bool:
    """Whether most of the lines hold a number or a color."""
    spaced = (re.split(rf"[{_SEPARATORS} ]", line) for line in lines)
    return 2 * sum(any(map(_numbers_in, cells)) for cells in spaced) > len(lines)


def _headed_form(words: Sequence[str], separator: str, below: Sequence[str], second: bool) -> _Parser | None:
    """The parser for the columns that a heading names. None if the heading does not fit the lines."""
    rows = [_cells_of(line, separator) for line in below]
    counts = Counter(at for cells in rows for at, cell in enumerate(cells) if len(_numbers_in(cell)) == 1)
    numeric = {index for index, count in counts.items() if 2 * count >= len(rows)}

    def columns(headings: Sequence[str]) -> list[int]:
        return [words.index(heading) for heading in headings if heading in words]

    names = [index for index in columns(_NAME_LIST) if "name" in words[index] or index not in numeric]
    values = [index for index in columns((*_VALUE, *_NAME)) if index in numeric and index not in names]
    color = columns(_COLOR)[:1] or [index for channel in _CHANNELS for index in columns(channel)[:1]]
    if not names or (not values and not color and numeric):
        return None
    value = values[min(second, len(values) - 1)] if values else None
    parse = partial(_by_columns, separator, len(words), names[0], value, color)
    fits = (all if separator == " " else any)(map(parse, below))  # Spaces also stand within headings.
    return parse if fits else None


def _shared_form(lines: Sequence[str]) -> _Parser:
    """The form of most lines. Numbers that are not a column belong to the names: "3 seater", "zone 2"."""
    lines = lines[:_SAMPLE_LINES]
    fitting = {form: [row for line in lines if (row := _by_form(form[0], form[1], line))] for form in _FORMS}
    form, rows = max(fitting.items(), key=lambda pair: len(pair[1]))
    if 2 * len(rows) < len(lines):
        return partial(_by_form, 0, 0)
    for without_value in _WITHOUT_VALUE.get(sum(form), ()):
        parse = partial(_by_form, *without_value)
        if all(map(parse, lines)) and _are_in_names(rows, lines, form):
            return parse
    if form == (0, 4):  # The value may also follow the color.
        last = sorted(row.rgb[-1] for row in rows)
        if last == list(range(last[0], last[0] + len(last))):
            return partial(_by_form, *form, value_last=True)
    return partial(_by_form, *form, value_last=form == (3, 1))


def _are_in_names(rows: Sequence[TableRow], lines: Sequence[str], form: tuple[int, int]) -> bool:
    """A heuristic: whether numbers that only a space sets off are a part of the names, and not values.

    1. They are if names would repeat without them, as in "type 1", "type 2". But a number at the start of
       every line is a column.
    2. They are if only half of the lines have one, and it ends the line or is too high to be a line's place,
       as in "background", "3 seater".
    3. They are if some lines have none, and the numbers are too high to count the lines and are not white, as
       in "background", "10 cent", "1 euro".
    4. They are in a table of one line, as in "speed 30", unless the number starts it.
    """
    if len({row.name for row in rows}) < len(rows):
        return form != (1, 0) or len(rows) < len(lines)
    if len(lines) == 1:
        return form != (1, 0)
    values = [row.value or 0 for row in rows]
    highest_value = len(lines) if lines[0].isalpha() else 255
    too_high = min(values) > 0 and max(values) > highest_value and max(values) not in (255, 65535)
    if len(rows) < len(lines) and sum(form) == 1 and too_high:
        return True
    return 2 * len(rows) == len(lines) and (form == (0, 1) or max(values) >= len(lines))


def _names_in_one_line(line: str) -> list[str]:
    """The names of a table such as "sky,road,car". Two words are one name, as in "building, edifice".

    After a background, as in "background,crack", they are two.
    """
    cells = max((_cells_of(line, separator) for separator in "\t;,|"), key=len)
    names = [_unquoted(cell) for cell in cells if cell.strip()]
    several = len(names) > 2 or (len(names) == 2 and is_background(names[0]))
    return names if several and not re.search(r"\b\d", line) else []


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _by_columns(
    separator: str, count: int, name: int, value: int | None, color: Sequence[int], line: str
) -> TableRow | None:
    """The line as `count` columns, of which `name`, `value` and `color` give the places; or None."""
    cells = _cells_of(line, separator)
    while len(cells) > count and not cells[-1].strip():
        cells.pop()
    surplus = len(cells) - count
    if surplus > 0:  # A color, or else the name, holds the separator without quotes.
        wide = color[0] if len(color) == 1 and surplus == 2 else name
        cells[wide : wide + surplus + 1] = [separator.join(cells[wide : wide + surplus + 1])]
        if wide == name and _STRAY_NUMBERS.search(cells[name].strip()):
            return None
    cells += [""] * -surplus
    number = [] if value is None else _numbers_in(cells[value])
    painted = " ".join(cells[index] for index in color).strip()
    rgb = _numbers_in(painted)
    if not cells[name].strip() or len(number) != (value is not None) or len(rgb) != (3 if painted else 0):
        return None
    return TableRow(_name_in(cells[name].strip(), line), number[0] if number else None, tuple(rgb))


def _by_form(before: int, after: int, line: str, value_last: bool = False) -> TableRow | None:
    """The line as a name with so many numbers before and after it, by any separator. None if it is not."""
    for separator in f"{_SEPARATORS} " if before or after else "\t":
        cells = _cells_of(line, separator)
        leading, trailing = _take(cells, before, 0), _take(cells, after, -1)
        name = re.sub(r"^(->?|=>) | (->?|=>)$", "", separator.join(cells).strip(f"{_SEPARATORS} "))
        if leading is None or trailing is None or not name:
            continue
        if f'"{name}"' in line or not _STRAY_NUMBERS.search(name):
            numbers = [*leading, *trailing]
            value = numbers.pop(-1 if value_last else 0) if len(numbers) % 3 else None
            return TableRow(_unquoted(name), value, tuple(numbers))
    return None


def _take(cells: list[str], count: int, end: int) -> list[int] | None:
    """Remove exactly `count` numbers from the start (`end` is 0) or the end (-1) of the cells."""
    numbers: list[int] = []
    while len(numbers) < count and cells:
        cell = cells.pop(end)
        in_cell = _numbers_in(cell)
        if not in_cell and cell.strip(f"{_SEPARATORS} "):
            return None
        numbers = [*in_cell, *numbers] if end else [*numbers, *in_cell]
    return numbers if len(numbers) == count else None


def _cells_of(line: str, separator: str) -> list[str]:
    spaced = separator == " "
    text = line.replace("\t", " ") if spaced else line
    return next(csv.reader([text], delimiter=separator, skipinitialspace=spaced or '"' in line))


def _numbers_in(cell: str) -> list[int]:
    """The numbers of a cell that holds nothing else: 7, (0, 64, 128) or #004080."""
    text = cell.strip(f"{_SEPARATORS} ").removeprefix("rgb").strip("()[] ")
    if color := _HEX.fullmatch(text):
        return [int(channel, 16) for channel in color.groups()]
    parts = re.split(r"[\s,]+", text)
    return [int(part.partition(".")[0]) for part in parts] if all(map(_NUMBER.fullmatch, parts)) else []


def as_text_cell(name: str) -> str:
    """A name for a CSV file, which a spreadsheet shows as text and `_name_in` reads back."""
    return f"'{name}" if _FORMULA.match(name) else name


def _name_in(cell: str, line: str) -> str:
    """Single quotes around a cell are not a part of the name, unless double ones stand around them."""
    name = cell if '"{}"'.format(cell.replace('"', '""')) in line else _unquoted(cell)
    return name[1:] if name.startswith("'") and _FORMULA.match(name) else name


def _unquoted(name: str) -> str:
    return re.sub(r"^'(.+)'$", r"\1", name.strip())
