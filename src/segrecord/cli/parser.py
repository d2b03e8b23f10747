"""Argument parsers that answer a mistyped word with the nearest right one.

They check the words before argparse does, because argparse takes a mistyped flag's value for another mistake.
Of its private members they use only `_actions`, the list of a parser's arguments.
"""

from __future__ import annotations

import argparse
import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from segrecord.core.errors import printable, suggest

_FLAG = re.compile(r"--?[^\W\d][^\s=]*(?==|$)")  # `-1` and `-a b` are paths, as they are for argparse.
_USAGE_LINES = 6


class _SuggestingParser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))

    def flags(self) -> dict[str, argparse.Action]:
        return {flag: action for action in self._actions for flag in action.option_strings}

    def positional_arguments(self) -> list[argparse.Action]:
        return [action for action in self._actions if not action.option_strings]

    def refuse_flag(self, flag: str, remedy: str = "") -> NoReturn:
        completions = [known for known in self.flags() if known.startswith(flag)]
        nearest = suggest(completions[0] if len(completions) == 1 else flag, self.flags())
        self.error(f"there is no flag {flag}. {remedy or nearest}")


class ProgramParser(_SuggestingParser):
    """Reads the first word, which is a command, --help or --version."""

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words = sys.argv[1:] if args is None else args
        if not words:
            self.exit(2, self.format_help())
        commands: Any = self.positional_arguments()[0].choices
        first = words[0]
        if match := _FLAG.match(first):
            if match[0] not in self.flags():
                of_a_command = any(match[0] in command.flags() for command in commands.values())
                self.refuse_flag(match[0], "Put it after the command." if of_a_command else "")
        elif first not in commands:
            choices = [f"--{first}"] if f"--{first}" in self.flags() else commands  # `segrecord help`
            self.error(f"there is no command '{first}'. {suggest(first, choices)}")
        return super().parse_args(words, namespace)


class CommandParser(_SuggestingParser):
    """Reports its own mistakes, which argparse would show under the usage of the whole program."""

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        words = list(itertools.takewhile(lambda word: word != "--", args or ()))
        for word, next_word in itertools.zip_longest(words, words[1:]):
            if match := _FLAG.match(word):
                self._check_flag(match[0], word.partition("=")[2] if "=" in word else next_word)
        namespace, extra = super().parse_known_args(args, namespace)
        if extra:
            self.error(
                f"unrecognized arguments: {' '.join(extra)}. Put quotes around a path that has spaces."
            )
        return namespace, extra

    def _check_flag(self, flag: str, value: str | None) -> None:
        action = self.flags().get(flag)
        if action is None:
            for positional in self.positional_arguments():
                if flag.lstrip("-").startswith(positional.dest):  # as --output does with `out`
                    self.refuse_flag(flag, f"Give {str(positional.metavar).strip('[]')} without a flag.")
            self.refuse_flag(flag)
        choices = [str(choice) for choice in action.choices or ()]
        if choices and value is not None and value not in choices and not _FLAG.match(value):
            self.error(f"{flag} cannot be '{value}'. {suggest(value, choices)}")

    def format_usage(self) -> str:
        """Above an error, a usage of many lines would hide the order of the arguments."""
        usage = super().format_usage()
        if usage.count("\n") <= _USAGE_LINES:
            return usage
        names = " ".join(str(action.metavar) for action in self.positional_arguments())
        return f"usage: {self.prog} [flags] {names}\n`{self.prog} --help` lists the flags.\n"
