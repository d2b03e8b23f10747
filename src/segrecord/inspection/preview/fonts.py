"""Choosing a font that has a text's letters. DejaVu, which comes with Matplotlib, has no Chinese."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from segrecord.core.errors import printable

_MOST_LETTERS = 60
_FONT_FILES = (  # Pillow looks for a bare name among the system's fonts.
    str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")),
    "NotoSansCJK-Regular.ttc",
    "NotoSansCJK-VF.ttc",
    "SourceHanSansCN-Regular.otf",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "DroidSansFallback.ttf",
    "Arial Unicode.ttf",
    "msyh.ttc",
    "simhei.ttf",
)
_log = logging.getLogger("segrecord")


class Lettering(NamedTuple):
    """A text with the font that it is drawn in."""

    letters: str
    font: ImageFont.FreeTypeFont

    @property
    def width(self) -> int:
        return round(self.font.getlength(self.letters))

    def within(self, width: float) -> Lettering:
        """Cut short, if need be."""
        text = self
        for kept in range(len(self.letters) - 1, 0, -1):
            if text.width <= width:
                break
            text = self._replace(letters=f"{self.letters[:kept]}…")
        return text


class Fonts:
    """Chooses a font that has a text's letters. DejaVu, which comes with Matplotlib, has no Chinese."""

    def __init__(self) -> None:
        self._warned = False

    def text(self, wanted: str, size: int, otherwise: str = "") -> Lettering:
        """Where no font has its letters, the text is `otherwise`, or else their escapes."""
        letters = printable(wanted if len(wanted) <= _MOST_LETTERS else f"{wanted[:_MOST_LETTERS]}…")
        codes = set(map(ord, letters))
        for file in _FONT_FILES:
            if codes <= _codes(file):
                return Lettering(letters, _font(file, size))
        if not self._warned:
            self._warned = True
            _log.warning(
                "no font here has the letters of '%s', so such names are drawn as numbers. Preview to an "
                ".html file, or, for Chinese, Japanese and Korean, install fonts-noto-cjk.",
                letters,
            )
        return self.text(otherwise or ascii(letters)[1:-1], size)


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _codes(file: str) -> frozenset[int]:
    """The letters that a font has. One that is not installed has none."""
    with suppress(OSError):
        return frozenset(FT2Font(str(_font(file, 12).path)).get_charmap())
    return frozenset()
