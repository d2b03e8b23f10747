"""The HTML page: samples, plots and conversion problems in one file that fetches nothing."""

from __future__ import annotations

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from PIL import Image

from segrecord.core.errors import DataError
from segrecord.core.problems import Problem
from segrecord.inspection import summary
from segrecord.inspection.preview.charts import charts
from segrecord.inspection.preview.colors import color_of, overlay
from segrecord.inspection.preview.regions import MOST_NAMES, Card
from segrecord.store.file_records import FileRecords
from segrecord.store.records import Records, videos
from segrecord.views.statistics import statistics

_PROBLEMS_PER_KIND = 100


def html_page(cards: Iterable[Card], records: Records, stored: Sequence[FileRecords], heading: str) -> bytes:
    """`stored` are the sets that `records` come from, whose conversions' problems and warnings are listed."""
    counts, video_rows = statistics(records), videos(records)
    shown = [_fields(card) for card in cards]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("segrecord.inspection.preview", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["color"] = lambda label: f"rgb{color_of(label)}"
    environment.filters["percent"] = lambda share: f"{share:.3%}"
    page = environment.get_template("page.html.jinja").render(
        heading=heading,
        task=records.labels.task,
        counts=summary.count_line(records.labels, counts, len(records), len(video_rows)),
        warnings=[warning for files in stored for warning in files.manifest.warnings],
        problem_counts=sum((Counter(files.manifest.problems) for files in stored), Counter()),
        cards=shown,
        classes=Counter(each for fields in shown for each in fields["classes"]),
        charts=charts(records.labels, counts, video_rows.values()),
        problems=_problems(stored),
    )
    return page.encode(errors="backslashreplace")


def _fields(card: Card) -> dict[str, Any]:
    classes: Counter[tuple[int, str]] = Counter()
    frames = []
    for frame in card.frames:
        regions = [each for n, each in enumerate(frame.regions) if each.box or n < MOST_NAMES]
        classes |= Counter((region.label, region.name) for region in regions)
        frames.append(
            {
                "key": frame.key,
                "aspect": frame.image.width / frame.image.height,
                "image": _embedded(frame.image, "jpeg", quality=82),
                "overlay": _embedded(overlay(frame), "png"),
                "regions": regions,
            }
        )
    return {"title": card.title, "note": card.note, "frames": frames, "classes": classes}


def _embedded(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _problems(stored: Sequence[FileRecords]) -> dict[str, list[Problem]]:
    """The first few of each kind."""
    kinds: dict[str, list[Problem]] = defaultdict(list)
    for files in stored:
        if files.problems_path and files.manifest.problems:
            _add_problems(files.problems_path, kinds)
    return dict(kinds)


def _add_problems(path: Path, kinds: dict[str, list[Problem]]) -> None:
    try:
        with path.open("rb") as file:
            for problem in (msgspec.json.decode(line, type=Problem) for line in file if line.strip()):
                if len(kinds[problem.kind]) < _PROBLEMS_PER_KIND:
                    kinds[problem.kind].append(problem)
    except FileNotFoundError:
        pass  # The page says so, and still has the manifest's counts.
    except msgspec.DecodeError as error:
        raise DataError(f"{path} is damaged: {error}", "Restore it, or delete it.") from None
