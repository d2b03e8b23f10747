"""Which class table a set of masks has, and which reading of it. Among several, the masks choose."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from segrecord.core.errors import DataError, Stop, UsageError
from segrecord.core.problems import Report
from segrecord.formats.label_images import NO_DATA, WHITES
from segrecord.sources.base import Request
from segrecord.sources.masks.class_tables import PROJECT_FILES, ClassTable, find_tables, read_table
from segrecord.sources.masks.rules import Evidence, read_channel
from segrecord.sources.masks.table_rows import HEADING_OR_CLASS
from segrecord.sources.split_names import is_split


def tables_near(homes: Iterable[Path], request: Request) -> list[Path]:
    """The tables nearest above these folders of masks, up to the root. Those of all folders must agree."""
    root, nearest = request.path, {}
    for home in () if request.options.class_table else homes:
        folders = [*takewhile(lambda folder: folder != root.parent, (home, *home.parents))]
        # A table beside the folder of masks comes before one inside it.
        folders[:2] = folders[1::-1]
        if files := next(filter(None, map(find_tables, folders if root in folders else [root])), None):
            nearest[files[0]] = files
    for file in list(nearest)[1:]:
        if read_table(file) != read_table(first := next(iter(nearest))):
            raise DataError(f"{first} and {file} list different classes or colors", "Convert each alone.")
    return next(iter(nearest.values()), [])


def stated_or_above(near: Sequence[Path], request: Request) -> Sequence[Path]:
    """The tables to choose from: the option's, or else those `near` the masks, or those one folder up."""
    root, options = request.path, request.options
    if options.class_table and options.class_table != "none":
        files = list(filter(Path.is_file, (Path(options.class_table).absolute(), root / options.class_table)))
        if not files:
            raise UsageError(f"--class-table {options.class_table} is not a file", "Give its path, or none.")
        return files[:1]
    above = [] if near or options.class_table else find_tables(root.parent)
    if above and options.classes and not is_split(root.name):  # A table up there may be another dataset's.
        return above if set(read_table(above[0]).names) >= set(options.classes) else []
    return near or above


def in_use(table: ClassTable, evidence: Evidence) -> set[str] | None:
    """The table's classes that the masks hold, or None if they hold a value that it lacks."""
    try:
        it, _ = read_channel(replace(evidence, table=table), Report())
    except Stop:
        return None
    values = it.table.values if it.table else {}
    used = it.values.used - it.values.thin - NO_DATA - it.survey.nodata
    if used - values.keys() - {0, *WHITES}:
        return None
    labels = {values.get(value, table.ignore) for value in used} - {table.ignore}
    if len(table.categories) == 2 and it.values.white_alone:
        labels.add(1)
    return {table.categories[label].name for label in labels}


def choose_table(files: Sequence[Path], evidence: Evidence, report: Report) -> ClassTable | None:
    """The table for the surveyed masks. If none of them fits, it is the first, and the masks get errors."""
    options = evidence.options
    tables: list[ClassTable] = []
    for file in files:
        try:
            table = _reading(file, evidence)
        except DataError:
            if not tables:
                raise
            continue  # A second file need not be a table at all.
        if file.name.lower() in PROJECT_FILES and not options.class_table and in_use(table, evidence) is None:
            report.state("class table", f"none: the masks lack the colors of {file}, so it is not theirs")
        else:
            tables.append(table)
    fitting = [table for table in tables if in_use(table, evidence) is not None] or tables[:1]
    if not fitting:
        return None
    table = fitting[0]
    ours = {category.name: category.source_id for category in table.categories}
    for other in fitting[1:] if not options.class_table else ():
        if moved := [at.name for at in other.categories if ours.get(at.name, at.source_id) != at.source_id]:
            readings = {f"--class-table {shlex.quote(str(at.file))}": "it is right" for at in (table, other)}
            raise Stop(f"two class tables fit the masks, and give '{moved[0]}' different values", readings)
    if table.vague_zero and not options.mask_ignore and 0 in evidence.survey.values["indices"].used:
        readings = {"--mask-ignore none": "0 is the background", "--mask-ignore 0": "0 is not trained on"}
        raise Stop("it calls 0 void or unlabeled, and has no background", readings, file=table.file or "")
    ignored = sorted(value for value in table.named - WHITES if table.values[value] == table.ignore)
    also = f", and {', '.join(map(str, ignored))} is ignore" if ignored else ""
    report.state("classes", f"{table.origin}{also}", "--class-table FILE")
    return table


def _reading(file: Path, evidence: Evidence) -> ClassTable:
    """Of a text's two readings, the one that fits the masks, or else the one whose classes they all hold."""
    heading = evidence.options.table_heading
    first = second = read_table(file, False, evidence.options)
    with suppress(DataError):
        second = read_table(file, True, evidence.options)
    if first == second:
        return first
    headed, plain = sorted((first, second), key=lambda table: len(table.named))
    is_about_heading = len(headed.named) < len(plain.named) and not plain.numbered
    if heading and is_about_heading:
        return headed if heading == "yes" else plain
    fitting = [(table, names) for table in (first, second) if (names := in_use(table, evidence)) is not None]
    whole = [table for table, names in fitting if len(names) == len(table.categories)]
    if len(fitting) < 2 or len(whole) == 1:
        return next(iter(whole or [table for table, _ in fitting]), first)
    if is_about_heading:
        cause = f"its first line, '{plain.names[0]}', may be a heading or a class"
        raise Stop(cause, HEADING_OR_CLASS, file=file)
    if not second.numbered:
        return first
    raise DataError("two of its columns may hold the masks' values", "Remove the other one.", file=file)
