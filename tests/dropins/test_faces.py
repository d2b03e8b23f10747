import importlib
import re

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("name", "page"), [("maskrcnn", "modelzoo.md"), ("deeplab", "modelzoo.md"), ("mindyolo", "mindyolo.md")]
)
def test_a_public_module_shows_only_what_its_page_offers(name, page):
    module, text = importlib.import_module(f"segrecord.{name}"), (ROOT / "docs" / page).read_text("utf-8")
    assert sorted(each for each in vars(module) if not each.startswith("_")) == sorted(module.__all__)
    assert set(module.__all__) <= set(re.findall(r"\w+", text))
