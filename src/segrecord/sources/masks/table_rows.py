"""The text of a class table. The rule: each line is a name with the same numbers around it as the others.

One number is the class's value in the masks, and three are its color. A heading says which column is which.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Optional

from segrecord.core.errors import DataError
from segrecord.core.labels import is_background
from segrecord.formats.text_files import read_text
from segrecord.sources.masks.table_lines import (
    SEPARATORS,
    Row,
    by_columns,
    by_form,
    cells_of,
    numbers_in,
    unquoted,
)

_LONGEST_LINE = 500
_TITLE_LINES = 3
# How many numbers stand before and after the name.
_FORMS = ((4, 0), (1, 3), (0, 4), (3, 1), (3, 0), (0, 3), (1, 0), (0, 1))
# Headings, in lower case and without spaces, the most telling first.
_NAME = ("name", "classname", "labelname", "categoryname", "class", "label", "category")
_NAME_LIST = (
    *(*_NAME, "names", "classnames", "labelnames", "classes", "labels", "categories"),
    *("classlist", "labellist", "klasse", "klassen", "classe", "clase", "clases", "类别", "类名", "名称"),
)
_VALUE = ("pixelvalue", "value", "pixel", "id", "idx", "index", "classid", "labelid", "categoryid", "trainid")
_COLOR = ("color", "colour", "rgb", "colorrgb", "hex")
_CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))
_HEADINGS = {*_NAME_LIST, *_VALUE, *_COLOR, *(word for channel in _CHANNELS for word in channel)}

_COMMENT = re.compile(r"(?:^#|^//|\s#(?!\d+\b)|\s//)(?![0-9a-fA-F]{6}\b)(?=[^\"]*(?:\"[^\"]*\"[^\"]*)*$).*")
# A list or a dict, copied from a program.
_LITERAL = re.compile(r"\s*(?:\w+ *= *)?(?:\[([^][]*)\]|\{([^{}]*)\})\s*")
# CVAT's label:color:parts:actions, whose heading is a comment. People leave out the last two columns.
_RGB = r" *\d+[, ]+\d+[, ]+\d+ *"
_CVAT_LINE = re.compile(rf"[^:]+:({_RGB}| *):.*|(?!\d+[ ,]+\D)[^:]+:{_RGB}")


_Parser = Callable[[str], Optional[Row]]  # None: the line does not have this form


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """The table's rows, and a warning for each thing that could be read in another way."""
    numbered_lines = _lines(path)
    lines = list(numbered_lines.values())
    if len(lines) == 1:
        if len(_HEADINGS.intersection(map(_word, re.split(f"[{SEPARATORS}]", lines[0])))) > 1:
            raise DataError(f"{path} has a heading and no classes", "Write one class on each line below it.")
        if names := _names_in_one_line(lines[0]):
            return [Row(name) for name in names], []
    start, parse, warnings = _form(lines)
    rows = []
    for number, line in list(numbered_lines.items())[start:]:
        row = parse(line)
        if row is None:
            example = next((each for each in lines[start:] if parse(each)), "1,road")
            raise DataError(
                f"line {number}: '{line}' does not have the form of the other lines, such as '{example}'",
                "Correct it, put a name that has numbers in quotes, or name the columns in a heading such "
                "as value,name,r,g,b.",
                file=path,
            )
        if not all(0 <= channel <= 255 for channel in row.rgb):
            raise DataError(f"line {number}: '{line}' has a color value above 255", "Correct it.", file=path)
        rows.append(row)
    return rows, [f"{path}: {warning}" for warning in warnings]


def as_plain_list(path: Path) -> list[str]:
    """The lines, if each may just as well be a name: "label" is also a class, and "Boeing 737" a name."""
    lines = list(_lines(path).values())
    plain = [row.name for line in lines if (row := by_form(0, 0, line))]
    if len(set(plain)) < len(lines) or len(lines) < 2:
        return []
    if lines[0].isalpha() and _word(lines[0]) in _NAME_LIST:
        return [] if is_background(lines[1]) or _has_numbers(lines[1:]) else plain
    values = [(by_form(0, 1, line) or Row("")).value or 0 for line in lines]
    return plain if min(values) >= len(lines) and 255 not in values else []


def _lines(path: Path) -> dict[int, str]:
    """By line number, without comments and empty rows. labelme's `__ignore__` takes no place in a list."""
    text = re.sub("(?<=\\d)[\xa0\u3000]|[\xa0\u3000](?=\\d)", " ", read_text(path))
    if (literal := _LITERAL.fullmatch(text)) and re.search("['\"]", text):
        text = re.sub(r""", *(?=['"]|\d+:)""", "\n", literal[1] or literal[2])
    lines = text.splitlines()
    found = {}
    if all(len(line) <= _LONGEST_LINE and "\0" not in line for line in lines):
        for number, line in enumerate(lines, 1):
            line = _COMMENT.sub("", line.strip()).strip()
            if line.strip(f'{SEPARATORS} "-') not in ("", "__ignore__") and not re.fullmatch("sep=.", line):
                found[number] = line
    if not found:
        raise DataError(f"{path} is not a list of classes", "Write one name on each line.")
    return found


def _form(lines: Sequence[str]) -> tuple[int, _Parser, list[str]]:
    """The index of the first line that is a class, the parser for the lines from there, and warnings."""
    if all(map(_CVAT_LINE.fullmatch, lines)):
        return 0, partial(by_columns, ":", 4, 0, None, [1]), []
    if len(lines) > 1 and _word(lines[0]) in _NAME_LIST and not re.search(r"\d", lines[0]):
        parse = _shared_form(lines[1:])
        numbered = (parse(lines[1]) or Row("")).value is not None
        return 1, parse, [] if numbered else [f"'{lines[0]}' was taken as a heading, not as the class 0."]
    for start in range(1, min(len(lines), _TITLE_LINES + 2)):
        separator = next((each for each in SEPARATORS if each in lines[start - 1]), " ")
        words = [_word(cell) for cell in cells_of(lines[start - 1], separator)]
        columns = start == 1 and separator != " " and all(separator in line for line in lines)
        named = columns and bool(set(_NAME_LIST).intersection(words)) and not re.search(r"\d", lines[0])
        heading = named or _is_heading(words, separator, lines[start:])
        if heading and (start == 1 or _HEADINGS.intersection(words)):
            headed, warnings = _headed_form(words, separator, lines[start:])
            return start, headed or _shared_form(lines[start:]), warnings
    parse = _shared_form(lines)
    if len(lines) > 2 and is_background(lines[1]) and parse(lines[1]) == Row(lines[1]):
        return (
            0,
            parse,
            [f"'{lines[0]}' is the class 0, and '{lines[1]}' is 1. Remove it if it is a heading."],
        )
    return 0, parse, []


def _is_heading(words: Sequence[str], separator: str, below: Sequence[str]) -> bool:
    if len(words) < 2 or any(word.isdigit() for word in words):
        return False
    telling = {*_NAME_LIST, *_VALUE}.intersection(words)
    if separator == " ":  # "red label" is a class, unless numbers stand below it.
        known = len(_HEADINGS.intersection(words)) >= max(2, len(words) / 3)
        return bool(telling) and known and _has_numbers(below)
    if telling and (len(_HEADINGS.intersection(words)) > 1 or _has_numbers(below)):
        return True
    # In any language: words above columns of numbers. Beside a class 0, no class can be shifted by it.
    rows = filter(None, map(_shared_form(below), below))
    columns = len(words) == len(cells_of(below[0], separator)) and all(words)
    return columns and any(row.value == 0 or (row.value is None and row.rgb) for row in rows)


def _has_numbers(lines: Sequence[str]) -> bool:
    spaced = (re.split(rf"[{SEPARATORS} ]", line) for line in lines)
    return 2 * sum(any(map(numbers_in, cells)) for cells in spaced) > len(lines)


def _headed_form(
    words: Sequence[str], separator: str, below: Sequence[str]
) -> tuple[_Parser | None, list[str]]:
    """None, if the heading does not account for the rows."""
    rows = [cells_of(line, separator) for line in below]
    counts = Counter(
        index for cells in rows for index, cell in enumerate(cells) if len(numbers_in(cell)) == 1
    )
    whole = {index for index, count in counts.items() if 2 * count >= len(rows)}

    def columns(headings: Sequence[str]) -> list[int]:
        return [words.index(heading) for heading in headings if heading in words]

    names = [index for index in columns(_NAME_LIST) if "name" in words[index] or index not in whole]
    values = [index for index in columns((*_VALUE, *_NAME)) if index in whole and index not in names]
    color = columns(_COLOR)[:1] or [index for channel in _CHANNELS for index in columns(channel)[:1]]
    if not names or (not values and not color and whole):
        return None, []
    parse = partial(by_columns, separator, len(words), names[0], values[0] if values else None, color)
    if not (all if separator == " " else any)(map(parse, below)):  # Spaces also stand within headings.
        return None, []
    if len(values) < 2:
        return parse, []
    used, other = (words[index] for index in values[:2])
    return parse, [f"the masks' values were taken from '{used}'. If they are '{other}', remove that column."]


def _shared_form(lines: Sequence[str]) -> _Parser:
    """The form of most lines. Numbers that are not a column belong to the names: "3 seater", "zone 2"."""
    fitting = {form: [row for line in lines if (row := by_form(form[0], form[1], line))] for form in _FORMS}
    form, rows = max(fitting.items(), key=lambda pair: len(pair[1]))
    if 2 * len(rows) < len(lines):
        return partial(by_form, 0, 0)
    for simpler in {1: [(0, 0)], 4: [(3, 0), (0, 3)]}.get(sum(form), []):
        parse = partial(by_form, *simpler)
        if all(map(parse, lines)) and _are_in_names(rows, lines, form):
            return parse
    if form == (0, 4):  # The value may also follow the color.
        last = sorted(row.rgb[-1] for row in rows)
        if last == list(range(last[0], last[0] + len(last))):
            return partial(by_form, *form, value_last=True)
    return partial(by_form, *form, value_last=form == (3, 1))


def _are_in_names(rows: Sequence[Row], texts: Sequence[str], form: tuple[int, int]) -> bool:
    """Whether values that only a space sets off are more likely a part of the names."""
    lines = len(texts)
    if len({row.name for row in rows}) < len(rows):
        return form != (1, 0) or len(rows) < lines
    if lines == 1:
        return form != (1, 0)
    values = [row.value or 0 for row in rows]
    # Beside a bare name, numbers that are too high to count the lines, and are not white, are no column.
    highest = lines if texts[0].isalpha() else 255
    too_high = min(values) > 0 and max(values) > highest and max(values) not in (255, 65535)
    if len(rows) < lines and sum(form) == 1 and too_high:
        return True
    return 2 * len(rows) == lines and (form == (0, 1) or max(values) >= lines)


def _names_in_one_line(line: str) -> list[str]:
    """Two words with a comma may be one name, as in "building, edifice"."""
    cells = max((cells_of(line, separator) for separator in "\t;,|"), key=len)
    names = [unquoted(cell) for cell in cells if cell.strip()]
    several = len(names) > 2 or (len(names) == 2 and is_background(names[0]))
    return names if several and not re.search(r"\b\d", line) else []


def _word(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()
