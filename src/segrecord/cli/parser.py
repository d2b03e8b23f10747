"""An argument parser that answers a mistyped word with the nearest right one."""

from __future__ import annotations

import argparse
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from segrecord.core.errors import printable, suggest

_FLAG = re.compile(r"--?[^\W\d][^\s=]*(?==|$)")
_USAGE_LINES = 6


class Parser(argparse.ArgumentParser):
    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words = sys.argv[1:] if args is None else args
        if not words:
            self.exit(2, self.format_help())
        self._check_flags(words[:1])  # Those after the command are its own.
        return super().parse_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is None or value in action.choices:
            return
        choices = list(map(str, action.choices))
        if action.option_strings:
            self.error(f"{action.option_strings[0]} cannot be '{value}'. {suggest(value, choices)}")
        if f"--{value}" in self._option_string_actions:  # `segrecord help`
            choices = [f"--{value}"]
        self.error(f"there is no command '{value}'. {suggest(value, choices)}")

    def _check_flags(self, words: Iterable[str]) -> None:
        flags = list(self._option_string_actions)
        for word in words:
            if (flag := _FLAG.match(word)) and flag[0] not in flags:
                longer = [each for each in flags if each.startswith(flag[0])]
                if len(longer) == 1 and self.allow_abbrev:
                    continue
                nearest = suggest(longer[0] if len(longer) == 1 else flag[0], flags)
                self.error(f"there is no flag {flag[0]}. {self._misplaced(flag[0]) or nearest}")

    def _misplaced(self, flag: str) -> str | None:
        """The remedy for a flag that belongs to a command, or that names a positional argument."""
        for action in self._get_positional_actions():
            if isinstance(action.choices, dict):
                if any(flag in command._option_string_actions for command in action.choices.values()):
                    return "Put it after the command."
            elif flag.lstrip("-").startswith(action.dest):
                return f"Give {str(action.metavar).strip('[]')} without a flag."
        return None


class CommandParser(Parser):
    """Reports its own mistakes, which argparse would show under the usage of the whole program."""

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        # First of all, since a mistyped flag makes its value look like another mistake.
        self._check_flags(itertools.takewhile("--".__ne__, args or ()))
        namespace, extra = super().parse_known_args(args, namespace)
        if extra:
            self.error(
                f"unrecognized arguments: {' '.join(extra)}. Put quotes around a path that has spaces."
            )
        return namespace, extra

    def format_usage(self) -> str:
        """Above an error, a usage of many lines would hide the order of the arguments."""
        usage = super().format_usage()
        if usage.count("\n") <= _USAGE_LINES:
            return usage
        names = " ".join(str(action.metavar) for action in self._get_positional_actions())
        return f"usage: {self.prog} [flags] {names}\n`{self.prog} --help` lists the flags.\n"
