"""The HTML page, in a real browser."""

import pytest

from segrecord.cli.main import main
from tests import browser as chromium
from tests.browser import offline_page
from tests.inspection.preview.conftest import CHINESE, MARKUP, ODD_KEY

pytestmark = pytest.mark.slow
browser = chromium.browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens the preview of some records."""
    with offline_page(browser, file := tmp_path / "page.html") as page:

        def show(records):
            assert main(["preview", str(records), str(file)]) == 0
            page.goto(file.as_uri())
            return page

        yield show


def titles(page):
    return page.locator(".card:visible figcaption b").all_inner_texts()


def bars(page, title):
    texts = page.locator(".chart", has_text=title).locator(".bars span").all_inner_texts()
    return list(zip(texts[::2], texts[1::2]))


def test_markup_and_chinese_stay_text(show, instances):
    page = show(instances)
    assert page.locator(".card").first.locator(".name").all_inner_texts() == [MARKUP, f"{CHINESE} (crowd)"]
    assert page.locator("option").all_inner_texts() == ["all", f"{MARKUP} (2)", f"{CHINESE} (3)"]
    assert page.evaluate("[window.hacked, document.getElementById('odd')]") == [None, None]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1024] * 8


def test_filters(show, instances):
    page = show(instances)
    assert titles(page) == ["1", "2", ODD_KEY, "4"]
    page.select_option("#class", label=f"{MARKUP} (2)")
    assert titles(page) == ["1", ODD_KEY]
    assert page.locator(".name:visible").all_inner_texts() == [MARKUP, MARKUP]
    page.fill("#key", "ODD")
    assert titles(page) == [ODD_KEY] and page.inner_text("#shown") == "1 of 4 samples on this page"
    page.fill("#key", "4")
    assert titles(page) == [] and page.is_visible("#none")
    page.select_option("#class", label="all")
    assert titles(page) == ["4"] and not page.is_visible("#none")


def test_boxes_sit_on_their_objects_at_any_size_and_layers_turn_off(show, instances):
    page = show(instances)
    card, widths = page.locator(".card").first, []
    for _ in range(2):
        image, box = card.locator("img").first.bounding_box(), card.locator(".box.crowd").bounding_box()
        place = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
        assert [each * 64 / image["width"] for each in place] == pytest.approx([32, 8, 24, 16], abs=0.2)
        widths.append(image["width"])
        card.locator(".frames").click()
    assert widths[1] > 1.5 * widths[0]
    for layer, selector in (("masks", ".overlay"), ("boxes", ".box"), ("names", ".name")):
        assert page.locator(f"{selector}:visible").count()
        page.uncheck(f"[data-layer={layer}]")
        assert not page.locator(f"{selector}:visible").count()


def test_plots_and_problems(show, instances):
    page = show(instances)
    assert bars(page, "Class balance") == [(CHINESE, "3"), (MARKUP, "2"), ("unused", "0")]
    assert bars(page, "Objects per image") == [("0", "1"), ("2", "3")]
    assert bars(page, "Object sizes") == [("4–8", "2"), ("8–16", "1"), ("16–32", "3")]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".chart").first.locator(".bar").all()]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 2 / 3, 0], abs=0.01)
    assert page.inner_text("summary") == "clipped: 1 repaired"
    assert ODD_KEY in page.inner_text("details td")


def test_videos_on_a_narrow_screen(show, videos):
    page = show(videos)
    page.set_viewport_size({"width": 380, "height": 700})
    assert [card.locator(".frame").count() for card in page.locator(".card").all()] == [4, 2]
    assert bars(page, "Class balance") == [
        ("background", "75.00%"),
        ("object 3", "12.50%"),
        ("ignore", "12.50%"),
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.fill("#key", "long/00004")
    assert titles(page) == ["long"]
