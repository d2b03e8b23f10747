"""The one vocabulary for what can be wrong with a dataset, shared by every source."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from segrecord.core.files import storable


class Kind(enum.Enum):
    """A kind of problem: its name in `problems.jsonl`, its severity, and its remedy or what was done."""

    def __init__(self, label: str, severity: str, remedy: str) -> None:
        self.label, self.severity, self.remedy = label, severity, remedy

    MISSING_FILE = "missing-file", "error", "Restore the file, or say where the images are with --images."
    AMBIGUOUS_FILE = "ambiguous-file", "error", "Remove or rename the extra files, or pass --images."
    BAD_IMAGE = "bad-image", "error", "Replace the file with a whole copy."
    WRONG_SIZE = "wrong-size", "error", "Use the image that was labelled, or export the labels again."
    BAD_ENTRY = "bad-entry", "error", "Correct or remove this entry."
    DUPLICATE_ID = "duplicate-id", "error", "Give each one an id of its own."
    UNKNOWN_IMAGE = "unknown-image", "error", "Add the image to the list of images, or remove the entry."
    UNKNOWN_CLASS = "unknown-class", "error", "Declare the class, or correct the label."
    BAD_POLYGON = "bad-polygon", "error", "Redraw or remove the object."
    BAD_RLE = "bad-rle", "error", "Export the mask again at the image's size."
    BAD_BOX = "bad-box", "error", "Correct the box, or remove it so that it is derived from the mask."
    MISSING_LABEL = "missing-label", "error", "Restore the label file, or remove the image."
    BAD_LABEL = "bad-label", "error", "Export the label file again."
    OVER_LIMIT = "over-limit", "error", "Cut the image into tiles, or simplify its labels."

    SHORT_POLYGON = "short-polygon", "repair", "The part was dropped."
    EMPTY_OBJECT = "empty-object", "repair", "The object was dropped."
    CLIPPED = "clipped", "repair", "The object was clipped to the image."
    BOX_AS_MASK = "box-as-mask", "repair", "The box is used as the mask."
    STRAY_BOX = "stray-box", "repair", "The mask's own box is used."
    REPEATED_OBJECT = "repeated-object", "repair", "The object was taken once."
    NOT_AN_AREA = "not-an-area", "repair", "The shape was left out."
    NOT_AN_OBJECT = "not-an-object", "repair", "The region was left out. --task semantic keeps it."
    BLURRED_MASK = "blurred-mask", "repair", "Each pixel was given the nearest label that was drawn."
    OVERLAPPING_MASKS = "overlapping-masks", "repair", "The smaller mask lies on top."
    UNPAIRED_LABEL = "unpaired-label", "repair", "The label file was left out."
    NO_LABEL_DRAWN = "no-label-drawn", "repair", "All of it was taken as background."

    ODD_JPEG = "odd-jpeg", "warning", "The file was kept as it is. Check that the image looks right."
    EXTRA_BANDS = "extra-bands", "warning", "This program reads only 8-bit RGB. Save the image as that."
    DIM_IMAGE = "dim-image", "warning", "Give the value that is white with --white-level."


@dataclass(frozen=True)
class Problem:
    """One thing wrong with one item: a line of `problems.jsonl`."""

    kind: str
    severity: str  # "repair", "warning", or "error": fatal unless `on_error` is "skip", which leaves it out
    file: str
    item: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}: {self.item}: {self.cause}. {self.remedy}"


class BadItem(Exception):
    """Raised where one image or object cannot be used; `Report.item` turns it into a `Problem`."""

    def __init__(self, kind: Kind, cause: str, file: Path | str = "", remedy: str = "") -> None:
        super().__init__(cause)
        self.kind, self.cause, self.file, self.remedy = kind, cause, file, remedy


@dataclass
class Report:
    """The one channel for what reading a split has to tell. It knows which file and item are being read.

    Blocks nest, and a problem gets the names of all that are open, as in "image 7, annotation 12":

        with report.item(path, "image 7"):
            with report.item("", "annotation 12"):
                raise BadItem(Kind.BAD_BOX, "its bbox has 3 numbers")
    """

    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    description: list[str] = field(default_factory=list)
    _file: str = ""
    _item: str = ""

    def item(self, file: Path | str, name: str) -> _Item:
        """A block about one item. A `BadItem` inside it is noted and ends the block, not the run."""
        return _Item(self, file, name)

    @contextmanager
    def file(self, file: Path) -> Iterator[None]:
        """A block that reads another of the current item's files. A `BadItem` passes through."""
        outer, self._file = self._file, str(file)
        try:
            yield
        except BadItem as bad:
            bad.file = bad.file or file
            raise
        finally:
            self._file = outer

    def add(self, kind: Kind, cause: str, file: Path | str = "", remedy: str = "") -> None:
        """Note a problem with the current item."""
        texts = str(file) or self._file, self._item, cause, remedy or kind.remedy
        self.problems.append(Problem(kind.label, kind.severity, *map(storable, texts)))

    def warn(self, text: str) -> None:
        """Note something that cannot change a label. `convert` logs it, and the manifest keeps it."""
        if storable(text) not in self.warnings:
            self.warnings.append(storable(text))

    def state(self, part: str, text: str, flag: str = "") -> None:
        """Add a line to the description, which `convert` prints and stores. `flag` states that part by hand.

        report.state("white", "the object, since no mask holds another label", "--mask-white object")
        """
        line = storable(f"{part}: {text}{f' ({flag})' if flag else ''}")
        if line not in self.description:
            self.description.append(line)


class _Item:
    """`Report.item`. It is entered for every annotation, and a generator would take three times as long."""

    __slots__ = "_inner", "_outer", "_report"

    def __init__(self, report: Report, file: Path | str, name: str) -> None:
        self._report, self._outer = report, (report._file, report._item)
        self._inner = str(file) or report._file, f"{report._item}, {name}" if report._item else name

    def __enter__(self) -> None:
        self._report._file, self._report._item = self._inner

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, BadItem):
            self._report.add(error.kind, error.cause, error.file, error.remedy)
        self._report._file, self._report._item = self._outer
        return isinstance(error, BadItem)


def errors_in(problems: Iterable[Problem]) -> list[Problem]:
    """The problems that stop an item from being converted."""
    return [problem for problem in problems if problem.severity == "error"]


def describe(problems: Iterable[Problem], examples: int) -> str:
    """Problems grouped by kind, errors first, with counts and the first few of each."""
    groups: dict[tuple[str, str], list[Problem]] = defaultdict(list)
    for problem in problems:
        groups[problem.severity, problem.kind].append(problem)
    lines = []
    for (severity, kind), group in sorted(groups.items()):
        lines.append(f"{kind} ({severity}): {len(group):,}")
        lines += [f"  {problem}" for problem in group[:examples]]
        if len(group) > examples:
            lines.append(f"  ... and {len(group) - examples:,} more")
    return "\n".join(lines)
