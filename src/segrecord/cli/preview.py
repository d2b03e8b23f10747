"""Draw samples, or what a config makes of them, as a PNG or an HTML page."""

from __future__ import annotations

import argparse
from pathlib import Path

from segrecord.cli.common import add_records_argument, add_set_argument, config_from
from segrecord.core.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records_argument(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a .png or .html file")
    parser.add_argument("--count", type=int, metavar="N", help="samples (default: 12 in a PNG, 48 in a page)")
    parser.add_argument(
        "--class",
        dest="classes",
        action="append",
        default=[],
        metavar="NAME",
        help="only samples with this class (repeatable)",
    )
    parser.add_argument(
        "--key",
        dest="keys",
        action="append",
        default=[],
        metavar="KEY",
        help="only this key, video or pattern with * (repeatable)",
    )
    parser.add_argument("--config", metavar="FILE", help="show what the model gets under this config")
    parser.add_argument("--mode", choices=["train", "eval"], help="whose steps (default: by the split)")
    add_set_argument(parser)


def run(args: argparse.Namespace) -> None:
    from segrecord.inspection.preview.run import PreviewOptions, preview
    from segrecord.inspection.summary import plural

    if args.set and not args.config:
        raise UsageError("--set changes a config. Add --config FILE.")
    config = config_from(args) if args.config else None
    options = PreviewOptions(args.count, args.classes, args.keys, config, args.mode)
    records, shown = preview(args.records, args.out, options)
    print(f"{records.manifest.split}: {plural(shown, 'sample')} in {args.out}")
