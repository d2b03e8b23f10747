"""The `segrecord` command: finds the subcommand, and turns errors into messages and exit statuses."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from segrecord.cli import output, process
from segrecord.cli.parser import CommandParser, Parser
from segrecord.core.errors import Error, RunError
from segrecord.core.version import VERSION

_COMMANDS = {
    "convert": "convert",
    "info": "info",
    "verify": "verify",
    "preview": "preview",
    "export": "export",
    "init": "init",
    "train": "train",
    "eval": "evaluate",
    "score": "score",
    "predict": "predict",
    "export-model": "export_model",
    "bench": "bench",
    "demo": "demo",
}
# `kill -INT` stops these even in the background.
_LONG_RUNNING = ("train", "eval", "predict", "export-model", "demo")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    ours = argv is None  # A caller that passes arguments shares this process.
    if ours:
        process.tune()
    try:
        with output.shown_safely():
            args = _parser().parse_args(argv)
            with process.ending_promptly(args.command in _LONG_RUNNING) if ours else nullcontext():
                args.run(args)
            print(end="", flush=True)  # On Python's way out, a closed pipe would be reported as a bug.
    except KeyboardInterrupt:
        process.announce()
        return process.STATUS
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as raised:
        error = _expected(raised)
        if error is None:
            raise
        print(f"segrecord: error: {error}", file=sys.stderr)
        return error.exit_status
    return 0


def _parser() -> Parser:
    parser = Parser(
        prog="segrecord",
        description="Fast, correct segmentation data for MindSpore.",
        epilog="Start with `segrecord demo demo`. `segrecord COMMAND --help` explains a command.",
    )
    parser.add_argument("--version", action="version", version=f"segrecord {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=CommandParser)
    for name, module_name in _COMMANDS.items():
        module = importlib.import_module(f"segrecord.cli.{module_name}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=name, run=module.run)
    return parser


def _expected(raised: Exception) -> Error | None:
    """The message for an exception that is not a bug of ours."""
    if isinstance(raised, Error):
        return raised
    if isinstance(raised, MemoryError):
        return RunError("there is not enough memory", "Use fewer workers, or a smaller batch.")
    if isinstance(raised, OSError) and raised.strerror:
        where = f"{raised.filename}: " if raised.filename else ""
        return RunError(f"{where}{raised.strerror}", "Check the path, its permissions and the free space.")
    if isinstance(raised, ImportError) and any(
        name in str(raised) for name in ("libGL", "libglib", "libgthread")
    ):
        return RunError(
            f"OpenCV cannot load a desktop library ({raised})",
            'On a server, run: pip install --force-reinstall --no-deps "opencv-python-headless<4.12"',
        )
    if isinstance(raised, ModuleNotFoundError) and str(raised.name).startswith("mindspore"):
        return RunError(
            "this command needs MindSpore, which is not installed", "In the checkout, run: pip install ."
        )
    return None
