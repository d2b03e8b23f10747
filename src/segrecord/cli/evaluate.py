"""Score a run's latest checkpoint: box and mask AP, or IoU."""

from __future__ import annotations

import argparse
import json
from typing import Any

from segrecord.cli import train

_TITLES = {
    "box_ap": "box AP",
    "box_ap50": "box AP50",
    "mask_ap": "mask AP",
    "mask_ap50": "mask AP50",
    "miou": "mIoU",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run(args: argparse.Namespace) -> None:
    scores = train.run_job("eval", args)
    if scores:
        print(json.dumps(scores) if args.json else describe(scores))


def describe(scores: dict[str, Any]) -> str:
    rows = [
        *scores.get("iou", {}).items(),
        *((title, scores[key]) for key, title in _TITLES.items() if key in scores),
    ]
    width = max(len(name) for name, _ in rows)
    lines = [f"Step {scores['step']:,} on {scores['images']:,} images:"]
    lines += [f"  {name:<{width}}  {'-' if value is None else format(value, '.3f')}" for name, value in rows]
    if "results" in scores:
        lines.append(f"The COCO results file is {scores['results']}")
    return "\n".join(lines)
