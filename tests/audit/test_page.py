"""The page: its size, and in a real browser its filters and the round that it starts."""

import numpy as np
import pytest

import segrecord
from segrecord.audit import page as page_module
from tests import browser as chromium
from tests.audit.conftest import box, painted, sample, save_maps, scene, written

browser = chromium.browser

MARKUP = "</script><img src=x onerror=alert(1)>\"'&"
CLASSES = ["background", MARKUP, "狗", "fox"]
ODD_KEYS = [MARKUP.replace("/", ""), "[a]* ", "line\nbreak"]


@pytest.fixture
def page(browser, audit, tmp_path):
    """The audit of records with two swapped labels, three odd keys on empty masks, and a leak."""
    train = [sample(n, n, labels=(2, 1, 3) if n == 3 else (1, 2, 3)) for n in range(12)]
    train += [sample(key, 20 + n, masks=[]) for n, key in enumerate(ODD_KEYS)]
    val = [sample("leak", 5), sample("speck", 30, masks=[box(0, 0, 2, 2)], labels=[3])]
    written(tmp_path / "records", CLASSES, train=train, val=val)
    save_maps(tmp_path / "p", {str(n): painted(scene(n)) for n in range(11)})
    (tmp_path / "c.yaml").write_text(f"records: {tmp_path / 'records'}\nexclude: [11]")
    audit("--config", tmp_path / "c.yaml", "--predictions", tmp_path / "p")
    with chromium.offline_page(browser, file := tmp_path / "audit.html") as page:
        page.goto(file.as_uri())
        yield page


def keys(page):
    return page.locator(".key:visible").all_text_contents()


def saved(page, tmp_path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    return str(tmp_path / "exclude.txt")


def trained_on(keys):
    """How many pixels each sample has of the first class."""
    config = {
        **keys,
        "batch_size": 1,
        "eval": {"split": None},
        "train": {"steps": [{"pad": {"width": 128, "height": 96}}]},
    }
    return sorted(
        int((batch["label_map"] == 1).sum())
        for batch in segrecord.create_loader(segrecord.load_config(config))
    )


@pytest.mark.slow
def test_names_stay_text_and_a_suspect_has_three_pictures_side_by_side(page):
    assert keys(page) == ["3", "5", "leak", *ODD_KEYS, "speck"]
    assert {MARKUP, "狗"} <= set(page.locator("#class option").all_text_contents())
    frames = page.locator("#suspects .frame").all()
    places = [frame.bounding_box() for frame in frames]
    assert len({place["y"] for place in places}) == 1 and places[0]["x"] < places[1]["x"] < places[2]["x"]
    assert [frame.locator("img").count() for frame in frames] == [1, 2, 2]
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")


@pytest.mark.slow
def test_the_filters(page):
    page.select_option("#split", "val")
    assert keys(page) == ["5", "leak", "speck"]
    page.select_option("#class", label="狗")
    assert keys(page) == ["5", "leak"]
    page.select_option("#split", "")
    page.select_option("#reason", "swapped classes")
    assert keys(page) == ["3"] and page.text_content("#shown") == "1 of 6 findings"


@pytest.mark.slow
def test_ticked_images_are_left_out_until_corrected_labels_take_over(page, tmp_path):
    assert page.is_disabled("#save")
    page.check("#suspects input")
    for reason in ("empty mask", "duplicate across splits"):
        page.select_option("#reason", reason)
        page.click("#tick")
    config = {"records": [str(tmp_path / "records")], "exclude": saved(page, tmp_path)}
    cats = {n: int(scene(n)[0].sum()) for n in range(11) if n != 5}  # The config excluded 11, and 5 leaks.
    assert trained_on(config) == sorted(area for n, area in cats.items() if n != 3)
    config["records"].append(str(written(tmp_path / "fixed", CLASSES, train=[sample(3, 3)])))
    assert trained_on(config) == sorted(cats.values())


def test_a_page_that_would_be_too_large_shows_fewer_findings_and_says_so(audit, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_BYTES", 300_000)
    rng = np.random.default_rng(0)
    noise = [
        {**sample(n, n, masks=[]), "image": rng.integers(256, size=(96, 128, 3), dtype=np.uint8)}
        for n in range(30)
    ]
    assert len(audit(written(tmp_path / "r", train=noise))["outliers"]) == 30
    text = (tmp_path / "audit.html").read_text("utf-8")
    assert 100_000 < len(text.encode()) < 301_000 and "of the 30 outliers" in text
