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


class Parser(argparse.ArgumentParser):
    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words = sys.argv[1:] if args is None else args
        self._check_flags(words[:1])  # Those after the command are its own.
        return super().parse_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            choices = list(map(str, action.choices))
            what = f"{action.option_strings[0]} cannot be" if action.option_strings else "there is no command"
            self.error(f"{what} '{value}'. {suggest(value, choices)}")

    def _check_flags(self, words: Iterable[str]) -> None:
        flags = list(self._option_string_actions)
        for word in words:
            if (flag := _FLAG.match(word)) and flag[0] not in flags:
                longer = [each for each in flags if each.startswith(flag[0])]
                if len(longer) == 1 and self.allow_abbrev:
                    continue
                nearest = suggest(longer[0] if len(longer) == 1 else flag[0], flags)
                self.error(f"there is no flag {flag[0]}. {nearest}")


class CommandParser(Parser):
    """Reports its own mistakes, which argparse would show under the usage of the whole program."""

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        # First of all, since a mistyped flag makes its value look like another mistake.
        self._check_flags(itertools.takewhile("--".__ne__, args or ()))
        namespace, extra = super().parse_known_args(args, namespace)
        if extra:
            self.error(f"unrecognized arguments: {' '.join(extra)}")
        return namespace, extra
