"""Score any model's predictions: AP, mIoU, panoptic quality or J&F."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from segrecord.cli.common import records_path
from segrecord.core.errors import printable

_TITLES = {
    "box_ap": "box AP",
    "box_ap50": "box AP50",
    "mask_ap": "mask AP",
    "mask_ap50": "mask AP50",
    "miou": "mIoU",
    "pq": "PQ",
    "sq": "SQ",
    "rq": "RQ",
    "pq_things": "PQ of things",
    "pq_stuff": "PQ of stuff",
    "j_and_f": "J&F",
    "j": "J",
    "f": "F",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "records", metavar="RECORDS", type=records_path, help="one split of a converted folder"
    )
    parser.add_argument(
        "predictions",
        metavar="PREDICTIONS",
        type=Path,
        help="a COCO results file, a folder of label PNGs named by key, or a folder that `predict` wrote",
    )
    parser.add_argument(
        "--max-detections",
        type=int,
        metavar="N",
        help="how many count in an image (default: 100 of each class; for LVIS, 300 in all)",
    )
    add_json_argument(parser)


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    from segrecord.evaluation.scores import score_files
    from segrecord.store.opening import open_records

    records = open_records(args.records)
    records.check_files()
    scores = score_files(records, args.predictions, args.max_detections)
    print(json.dumps(scores) if args.json else describe(scores))


def describe(scores: dict[str, Any]) -> str:
    from segrecord.inspection.summary import plural

    rows = [
        *scores.get("iou", {}).items(),
        *((name, value) for name, value in scores.get("class_pq", {}).items() if value is not None),
        *((title, scores[key]) for key, title in _TITLES.items() if key in scores),
    ]
    rows = [(printable(name), value) for name, value in rows]
    width = max(len(name) for name, _ in rows)
    subject = f"Step {scores['step']:,}" if "step" in scores else "The predictions"
    lines = [f"{subject} on {plural(scores['images'], 'image')}:"]
    lines += [f"  {name:<{width}}  {'-' if value is None else format(value, '.3f')}" for name, value in rows]
    if "results" in scores:
        lines.append(f"The COCO results file is {scores['results']}")
    return "\n".join(lines)
