"""Show the counts, classes, sizes and warnings of records."""

from __future__ import annotations

import argparse
import json

from segrecord.cli.common import add_records_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from segrecord.store import summary
    from segrecord.store.opening import open_splits

    splits = open_splits(args.records)
    for records in splits.values():
        records.check_files()
    if args.json:
        described = {name: summary.as_json(records.manifest) for name, records in splits.items()}
        print(json.dumps({"splits": described}, indent=2))
    else:
        print("\n\n".join(summary.as_text(records.manifest) for records in splits.values()))
