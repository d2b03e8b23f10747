"""docs/steps.md against the code."""

import dataclasses
import re

import pytest
import yaml

from segrecord.config.typed import option_fields
from segrecord.pipeline.recipe import MAX_IMAGES, MAX_STEPS
from segrecord.pipeline.steps import STEPS
from segrecord.pipeline.steps.base import MAX_RATIO, MAX_STEP_SIDE
from tests.conftest import ROOT
from tests.pipeline.sets import (
    first_sample,
    numbered,
)

PAGE = (ROOT / "docs/steps.md").read_text("utf-8")
ROWS = dict(re.findall(r"^\| `(\w+)` \| (`.*?) \|", PAGE, re.M))


def test_every_step_is_listed():
    assert sorted(ROWS) == sorted(STEPS)


@pytest.mark.parametrize("name", STEPS)
def test_the_options_and_their_defaults_are_the_codes(name):
    listed = dict(each.partition(": ")[::2] for each in re.findall(r"`(.*?)`", ROWS[name]))
    listed = {key: yaml.safe_load(value) if value else dataclasses.MISSING for key, value in listed.items()}
    defaults = {each.name: each.default for each in option_fields(STEPS[name])}
    assert listed == {
        key: list(value) if isinstance(value, tuple) else value for key, value in defaults.items()
    }


def test_the_limits_are_the_codes():
    for limit in (f"{MAX_STEPS} steps", f"{MAX_IMAGES} images", f"{MAX_RATIO}.", f"{MAX_STEP_SIDE:,},"):
        assert f"at most {limit}" in " ".join(PAGE.split())


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", PAGE, re.S))
def test_the_examples_make_batches(example):
    assert first_sample(numbered(4), yaml.safe_load(example)["train"]["steps"], mode="train")["image"].any()
