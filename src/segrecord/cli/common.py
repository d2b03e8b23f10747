"""Arguments that several commands share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from segrecord.config import Config


def add_records_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("records", metavar="RECORDS", help="a converted folder, or one of its splits")


def add_set_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a config key, as in output.masks=roi (repeatable)",
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the experiment's YAML file")
    add_set_argument(parser)


def config_from(args: argparse.Namespace) -> Config:
    from segrecord.pipeline.recipe import load_config

    return load_config(args.config, args.set)
