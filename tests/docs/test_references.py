"""The references of commands and of the API against the code, and every link."""

import argparse
import inspect
import re

import pytest

import segrecord
from segrecord.cli.main import _parser
from tests.docs.pages import PAGES, arguments, blocks, commands, text_of


def test_the_commands_and_their_flags():
    (subparsers,) = (each for each in _parser()._actions if isinstance(each, argparse._SubParsersAction))
    actual = {
        name: {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}
        for name, parser in subparsers.choices.items()
    }
    rows = re.findall(r"^\| \[`([\w-]+)(.*)$", text_of("commands.md"), re.M)
    assert {name: set(re.findall(r"`(--[\w-]+)`", rest)) for name, rest in rows} == actual


def test_the_public_names_and_their_parameters():
    table = text_of("api.md").split("\n## ")[0]
    documented = dict(re.findall(r"^\| `(\w+)(?:\((.*?)\))?` \|", table, re.M))
    assert set(documented) == set(segrecord.__all__)
    for name, parameters in documented.items():
        if name != "Error":
            assert re.findall(r"\w+", parameters) == list(
                inspect.signature(getattr(segrecord, name)).parameters
            )


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_flags_that_exist(page):
    for language, block in blocks(page):
        lines = block.replace("\\\n", " ").splitlines() if language in ("sh", "text") else []
        for words in commands(
            "\n".join(each for each in lines if each.startswith(("segrecord ", "scripts/")))
        ):
            if arguments(words):
                assert _parser().parse_args(arguments(words)).run


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                file
            )


def test_both_readmes_list_every_page():
    for readme in ("README.md", "README.zh-CN.md"):
        listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", text_of(readme)))
        assert listed == {page for page in PAGES if not page.startswith("README")}
