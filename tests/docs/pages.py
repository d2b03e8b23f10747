"""Reading the README and the pages under docs/."""

import re
import shlex

from tests.conftest import ROOT

PAGES = {path.name: path for path in [*ROOT.glob("README*.md"), *sorted(ROOT.glob("docs/*.md"))]}
SCRIPTS = {"scripts/run_convert.sh": "convert", "scripts/run_train.sh": "train"}


def text_of(page):
    return PAGES[page].read_text("utf-8")


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text_of(page), re.S | re.M)


def commands(block):
    """The words of each command in a block."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def arguments(words):
    """What a command gives to `segrecord`, or None if it runs another program."""
    if words[0] == "scripts/run_train.sh" and words[2:] and words[2].isdecimal():
        words = [*words[:2], "--devices", *words[2:]]
    if words[0] in SCRIPTS:
        return [SCRIPTS[words[0]], *words[1:]]
    return words[1:] if words[0] == "segrecord" else None
