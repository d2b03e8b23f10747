"""The errors that a user can cause or meet, each with its exit status."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of everything that segrecord raises on purpose."""

    exit_status = 1


class DataError(Error):
    """A dataset or a set of records is missing, damaged or wrong."""


class RunError(Error):
    """A run failed for a reason outside the data: a full disk, a dead worker, a missing device."""


class UsageError(Error):
    """An argument is wrong."""

    exit_status = 2


class ConfigError(UsageError):
    """A config file or a `--set` value is wrong."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them."""
    known = list(choices)
    nearest = difflib.get_close_matches(str(word), known, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    if not known:
        return "Remove it."
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."
