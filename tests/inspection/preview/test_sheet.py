"""The command, and its PNG."""

import io
import itertools
import math

import cv2
import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.inspection.preview.pictures import IGNORE, Card, Picture, Region, color_of, of_label_map
from segrecord.inspection.preview.sheet import _FONT_FILES, Fonts, contact_sheet, drawn
from tests import coco_sets
from tests.conftest import unavailable
from tests.inspection.preview.conftest import BACKDROP, CHINESE, write_config


def test_the_sheet_tints_masks_stripes_crowds_and_leaves_the_rest(run, instances, tmp_path):
    out = tmp_path / "new/sheet.PNG"
    result = run("preview", instances, out, "--key", "1")
    assert (result.status, result.out) == (0, f"train: 1 sample in {out}\n")
    sheet = np.array(Image.open(out)).astype(int)
    rows, columns = np.nonzero((sheet == BACKDROP).all(axis=2))
    image = sheet[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    zoom = len(image) / 32

    def tints(label, x0, y0, x1, y1):
        """How far each pixel of a window went from the backdrop to the class's color."""
        window = image[int(y0 * zoom) : int(y1 * zoom), int(x0 * zoom) : int(x1 * zoom)] - BACKDROP
        way = np.subtract(color_of(label), BACKDROP)
        return window @ way / (way @ way)

    assert image.shape[1] == 2 * image.shape[0]
    assert 0.3 < tints(1, 5, 5, 11, 27).min() == tints(1, 5, 21, 19, 27).max() < 0.6
    assert not tints(1, 13, 5, 19, 19).any()  # inside the box, outside the L
    assert tints(1, 19.8, 5, 20.2, 19).max(axis=1).min() == 1  # the box's right side
    assert np.ptp(tints(2, 34, 10, 54, 22)) > 0.4


def test_a_panorama_does_not_shrink_its_neighbours():
    def card(width, height, color):
        image = Image.new("RGB", (width, height), color)
        return Card("k", "", [Picture("k", image, np.full((height, width), -1), [])])

    sheet = Image.open(io.BytesIO(contact_sheet([card(512, 512, "red"), card(1024, 1, "blue")], "")))
    counts = {color: count for count, color in sheet.getcolors(2**16)}
    assert counts[255, 0, 0] > 200**2 and counts[0, 0, 255] > 1000


@pytest.mark.parametrize(("labels", "least"), [(10, 30), (35, 15), (81, 8)])
def test_classes_differ_in_color_and_black_text_can_be_read_on_each(labels, least):
    colors = np.array([[color_of(label) for label in range(IGNORE, labels)]], np.float32) / 255
    (lab,) = cv2.cvtColor(colors, cv2.COLOR_RGB2Lab)
    assert min(math.dist(*pair) for pair in itertools.combinations(lab, 2)) > least
    assert lab[:, 0].min() > 49  # WCAG's contrast of 4.5 to 1


def test_a_name_is_drawn_three_times_at_most_and_keeps_its_note_without_a_font(monkeypatch):
    def tags(*regions):
        frame = Picture("k", Image.new("RGB", (200, 200)), np.full((200, 200), -1), list(regions))
        return (np.array(drawn(frame, Fonts())) == color_of(1)).all(axis=2)

    column = [Region(1, "cat", False, (0, n / 5), True) for n in range(1, 6)]
    assert tags(*column)[:, 0].nonzero()[0][::16].tolist() == [40 - 16, 80 - 16, 120 - 16]
    monkeypatch.setattr("segrecord.inspection.preview.sheet._FONT_FILES", _FONT_FILES[:1])
    named, numbered = (Region(1, name, False, (0, 0), True, note="0.87") for name in (CHINESE, "class 1"))
    assert np.array_equal(tags(named), tags(numbered))


def test_without_a_train_split_the_one_with_labels_is_shown(run, tmp_path):
    coco_sets.write_set(tmp_path / "source", split="val")
    coco_sets.write_set(tmp_path / "source", {**coco_sets.document(), "annotations": []}, split="test")
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1)
    assert run("preview", tmp_path / "records", tmp_path / "a.png").out.startswith("val: 3 samples")


def test_chinese_is_drawn_with_a_font_that_has_it():
    text = Fonts().text(CHINESE, 16, "class 2")
    if text.letters != CHINESE:
        unavailable("a Chinese font, such as fonts-noto-cjk")
    first, second = (bytes(text.font.getmask(letter)) for letter in CHINESE)
    assert first != second  # Missing letters would both be the same box.


def test_without_such_a_font_names_become_numbers(run, instances, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "segrecord.inspection.preview.sheet._FONT_FILES", (_FONT_FILES[0], "not installed.ttf")
    )
    result = run("preview", instances, tmp_path / "sheet.png", "--count", "2")
    assert result.status == 0 and result.err.count("fonts-noto-cjk") == 1
    texts = [Fonts().text(CHINESE, 16, "class 2"), Fonts().text("图1", 16), Fonts().text("Straße\n", 16)]
    assert [text.letters for text in texts] == ["class 2", "\\u56fe1", "Straße\\n"]


@pytest.mark.parametrize(
    ("split", "flags", "shown", "steps"),
    [
        ("", [], "train", "train"),
        ("val", [], "val", "eval"),
        ("", ["--mode", "eval"], "val", "eval"),
        ("val", ["--mode", "train"], "val", "train"),
    ],
)
def test_the_split_and_the_steps_go_together(run, instances, tmp_path, split, flags, shown, steps):
    config, out = write_config(tmp_path / "c.yaml"), tmp_path / "page.html"
    assert run("preview", instances / split, out, "--config", config, "--count", "1", *flags).status == 0
    page = out.read_text(encoding="utf-8")
    assert f"{shown}: instance samples after the {steps} steps of c.yaml" in page
    assert {"train": "128×64", "eval": "32×16"}[steps] in page


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("a.jpg", [], "ends in .png"),
        ("a.png", ["--class", "unusde"], "Did you mean 'unused'?"),
        ("a.png", ["--class", "unused"], "no example of unused"),
        ("a.png", ["--key", "9"], "no key '9'"),
        ("a.png", ["--count", "0"], "--count must be from 1"),
        ("a.png", ["--set", "seed=1"], "Add --config"),
        ("a.png", ["--mode", "eval"], "Add --config"),
        ("a.png", ["--step", "1"], "Add --config"),
        ("a.png", ["--rank", "0"], "Add --step"),
    ],
)
def test_bad_arguments(run, instances, tmp_path, name, flags, message):
    result = run("preview", instances, tmp_path / name, *flags)
    assert result.status == 2 and message in result.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("masks", "message"), [("dense", "a batch would take"), ("roi", "train.steps end at 15000x15000")]
)
def test_a_huge_canvas_is_refused(run, instances, tmp_path, masks, message):
    steps = [{"pad": {"width": 15_000, "height": 15_000}}]
    config = write_config(tmp_path / "c.yaml", steps, output={"masks": masks, "max_instances": 128})
    result = run("preview", instances, tmp_path / "a.png", "--config", config)
    assert result.status == 2 and message in result.err


def test_samples_that_training_skips_are_not_shown(run, instances, tmp_path):
    flags = ["--config", write_config(tmp_path / "c.yaml"), "--set", "train.skip_empty=true", "--key", "4"]
    result = run("preview", instances, tmp_path / "a.png", *flags)
    assert result.status == 2 and "none of the chosen samples" in result.err


@pytest.mark.parametrize("name", ["a.PNG", "a.html"])
def test_only_an_unchanged_preview_is_replaced_unasked(run, instances, tmp_path, name):
    out, beside = tmp_path / name, tmp_path / f".{name}.partial"
    arguments = ["preview", instances, out, "--count=1"]
    for file in (out, beside):
        file.write_text("mine")
    result = run(*arguments)
    assert result.status == 2 and "--overwrite" in result.err and out.read_text() == "mine"
    assert run(*arguments, "--overwrite").status == run(*arguments).status == 0
    assert beside.read_text() == "mine"
    if name == "a.PNG":
        Image.open(out).verify()  # every chunk's CRC
    edited = out.read_bytes()[:99] + b"note" + out.read_bytes()[99:]
    out.write_bytes(edited)
    assert run(*arguments).status == 2 and out.read_bytes() == edited


@pytest.mark.parametrize("side", [20, 150])
def test_a_name_stands_at_the_largest_part_of_its_class(side):
    label_map = np.zeros((512, 1024), np.uint8)
    label_map[300 : 300 + side, 800 : 800 + side] = 1
    label_map[201, 301] = label_map[2:5, 2:5] = label_map[100, :700] = 1
    labels = LabelSpace.of_names(Task.SEMANTIC, ["background", "cat"])
    (region,) = of_label_map("a", np.zeros((512, 1024, 3), np.uint8), label_map, labels).regions
    expected = (800, 300) if region.above else (800 + side / 2, 300 + side / 2)
    assert region.above == (side == 20)
    assert (region.at[0] * 1024, region.at[1] * 512) == pytest.approx(expected, abs=2)
