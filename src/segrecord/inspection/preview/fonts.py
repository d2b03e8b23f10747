"""Finding a font that has a text's letters. DejaVu, which comes with Matplotlib, has no Chinese."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from segrecord.core.errors import printable

_LONGEST = 60
_log = logging.getLogger("segrecord")


class Text(NamedTuple):
    letters: str
    font: ImageFont.FreeTypeFont

    @property
    def width(self) -> int:
        return round(self.font.getlength(self.letters))

    def within(self, width: float) -> Text:
        """Cut short, if need be."""
        text = self
        for kept in range(len(self.letters) - 1, 0, -1):
            if text.width <= width:
                break
            text = self._replace(letters=f"{self.letters[:kept]}…")
        return text


class Fonts:
    def __init__(self) -> None:
        self._letters: dict[str, set[int]] = {}
        self._sized: dict[tuple[str, int], ImageFont.FreeTypeFont] = {}
        self._warned = False

    def text(self, wanted: str, size: int, otherwise: str = "") -> Text:
        """Where no font has its letters, the text is `otherwise`, or else their escapes."""
        letters = printable(wanted if len(wanted) <= _LONGEST else f"{wanted[:_LONGEST]}…")
        codes = set(map(ord, letters))
        for file in self._files():
            with suppress(OSError, RuntimeError):  # Some system fonts are bitmaps of one size, or broken.
                if file not in self._letters:
                    self._letters[file] = set(FT2Font(file).get_charmap())
                if codes <= self._letters[file]:
                    if (file, size) not in self._sized:
                        self._sized[file, size] = ImageFont.truetype(file, size)
                    return Text(letters, self._sized[file, size])
        if not self._warned:
            self._warned = True
            _log.warning(
                "no font here has the letters of '%s', so such names are drawn as numbers. Install one "
                "(for Chinese, fonts-noto-cjk), or preview to an .html file.",
                letters,
            )
        return self.text(otherwise or ascii(letters)[1:-1], size)

    def _files(self) -> Iterator[str]:
        yield str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
        yield from self._system

    @cached_property
    def _system(self) -> list[str]:
        """Plain faces first."""
        from matplotlib.font_manager import findSystemFonts  # Its first import scans every font.

        return sorted(findSystemFonts(), key=lambda file: ("Sans" not in file, "Regular" not in file, file))
