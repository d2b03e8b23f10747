"""Write records in another tool's format."""

from __future__ import annotations

import argparse
import re

from segrecord.cli.common import add_records_argument
from segrecord.core.files import local_path
from segrecord.exports import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_records_argument(parser)
    parser.add_argument("out", metavar="OUT", type=local_path, help="the folder for the files")
    parser.add_argument("--to", required=True, choices=list(FORMATS), help="the format")
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names in OUT")
    parser.add_argument("--shards", type=int, metavar="N", help="files per split (tfrecord, modelzoo)")
    parser.add_argument("--size", type=_size, metavar="N|WxH", help="bin: the crop (default: 480)")
    parser.add_argument("--dtype", choices=["float32", "float16", "uint8"], help="bin (default: float32)")


def run(args: argparse.Namespace) -> None:
    from segrecord.exports.job import ExportOptions, export
    from segrecord.inspection.summary import counts, megabytes, plural
    from segrecord.store.opening import open_splits

    options = ExportOptions(args.size, args.dtype, args.shards)
    splits = open_splits(args.records)
    files = export(splits, args.out, args.to, options, args.overwrite)
    for name, records in splits.items():
        print(f"{name}: {counts(records.manifest, len(records))}")
    size = sum(file.stat().st_size for file in files)
    print(f"{plural(len(files), 'file')}, {megabytes(size)} in {args.out}")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX×](\d+))?", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected a side or WIDTHxHEIGHT, as in 1024x512, not '{text}'")
    return int(match[1]), int(match[2] or match[1])
