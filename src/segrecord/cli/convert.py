"""Convert a dataset to MindRecord shards."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from segrecord.core.errors import DataError
from segrecord.core.tasks import Task
from segrecord.sources import FORMATS

if TYPE_CHECKING:
    from segrecord.conversion.run import Converted


def _numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of whole numbers, such as 3,2,1") from None


# Each flag is the keyword of the same name in `segrecord.convert`.
_FLAGS: dict[str, dict[str, Any]] = {
    "--format": {"metavar": "NAME", "help": f"auto (default), {', '.join(FORMATS)}"},
    "--task": {"choices": [task.value for task in Task], "help": "default: the format's own"},
    "--workers": {"type": int, "metavar": "N", "help": "processes (default: the cores, up to 16)"},
    "--on-error": {"choices": ["fail", "skip"], "help": "skip leaves bad items out and lists them"},
    "--overwrite": {"action": "store_true", "help": "replace finished records"},
    "--dry-run": {"action": "store_true", "help": "report every problem and write nothing"},
    "--scheduler": {"metavar": "ADDRESS", "help": "run on this Dask cluster, over shared storage"},
    "--classes": {
        "type": lambda text: [name.strip() for name in text.split(",") if name.strip()],
        "metavar": "A,B,...",
        "help": "keep only these classes, numbered in this order",
    },
    "--clear-crowd": {"action": "store_true", "help": "treat objects flagged as crowds as ordinary ones"},
    "--box-form": {
        "choices": ["xywh", "corners", "centers"],
        "help": "what a COCO bbox holds (default: as the masks show)",
    },
    "--class-attribute": {"metavar": "NAME", "help": "the VIA region attribute that holds the class"},
    "--masks": {"metavar": "NAME", "help": "the masks' folder name or file suffix, where several fit"},
    "--mask-white": {"choices": ["object", "ignore"], "help": "what white (255) means in masks"},
    "--mask-palette": {"choices": ["indices", "colors"], "help": "which of the two labels palette masks"},
    "--mapillary-version": {"choices": ["v1.2", "v2.0"], "help": "default: the latest that is there"},
    "--panoptic-crowd": {
        "choices": ["ignore", "zero"],
        "help": "in panoptic labels, crowds are ignored (default) or instance 0 of their class",
    },
    "--cityscapes-labels": {"choices": ["fine", "coarse"], "help": "default: fine where a split has them"},
    "--davis-year": {"type": int, "choices": [2016, 2017], "help": "whose splits; 2016 merges all objects"},
    "--davis-resolution": {"choices": ["480p", "full"], "help": "default: 480p if it is there"},
    "--exif": {"choices": ["upright", "stored"], "help": "how rotated photos were labelled, where both fit"},
    "--white-level": {"type": float, "metavar": "N", "help": "the value that is white in 16-bit images"},
    "--bands": {"type": _numbers, "metavar": "R,G,B", "help": "three bands of a TIFF, counted from 1"},
    "--keep-bytes": {
        "action": "store_true",
        "help": "store PNG files as they are, though they decode slower",
    },
    "--shard-rows": {"type": int, "metavar": "N", "help": "rows per shard (default: 32 to 128 MB of them)"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("src", metavar="SRC", help="the dataset's folder, or an annotation file")
    parser.add_argument("out", metavar="OUT", help="the folder for the records")
    parser.add_argument(
        "--split", action="append", default=[], metavar="NAME", help="only this one (repeatable)"
    )
    parser.add_argument("--images", metavar="DIR", help="where the images are, when they cannot be found")
    parser.add_argument("--config", metavar="FILE", help="take options from this file's `convert:` section")
    for flag, settings in _FLAGS.items():
        parser.add_argument(flag, default=None, **settings)


def run(args: argparse.Namespace) -> None:
    from segrecord.conversion.run import convert_splits
    from segrecord.core.problems import errors_in

    flags = {name: getattr(args, name) for name in (flag[2:].replace("-", "_") for flag in _FLAGS)}
    results = convert_splits(args.src, args.out, args.split, args.images, args.config, flags)
    for result in results:
        print(_checked(result) if args.dry_run else _converted(result))
    errors = sum(len(errors_in(result.problems)) for result in results)
    if args.dry_run and errors and args.on_error != "skip":
        raise DataError(f"{errors:,} of the problems are errors", "Correct them, or pass --on-error skip.")


def _checked(result: Converted) -> str:
    from segrecord.core.problems import describe
    from segrecord.inspection.summary import counts

    found = describe(result.problems, examples=5) or "no problems"
    return f"{result.manifest.split}: {counts(result.manifest, result.rows)}; nothing written\n{found}"


def _converted(result: Converted) -> str:
    from segrecord.core.problems import Kind
    from segrecord.inspection.summary import counts, megabytes

    manifest = result.manifest
    lines = [f"{manifest.split}: {counts(manifest, result.rows)}"]
    if result.already_there:
        lines.append(f"  already converted in {result.folder}; --overwrite converts it again")
    else:
        lines.append(f"  {megabytes(sum(shard.bytes for shard in manifest.shards))} in {result.folder}")
    for severity, heading in (("repair", "repaired"), ("warning", "worth a look"), ("error", "skipped")):
        kinds = sorted(
            each.label for each in Kind if each.severity == severity and each.label in manifest.problems
        )
        if kinds:
            listed = ", ".join(f"{manifest.problems[kind]:,} {kind}" for kind in kinds)
            lines.append(f"  {heading}: {listed} (see problems.jsonl)")
    return "\n".join(lines)
