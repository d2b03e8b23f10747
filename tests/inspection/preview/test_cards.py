"""What a preview shows is where the labels are, whichever arrays it was made from."""

import io

import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.inspection.preview import pictures
from segrecord.inspection.preview.cards import annotated, pipeline_cards, stored_cards
from segrecord.inspection.preview.run import wanted_rows
from segrecord.inspection.preview.sheet import Fonts, contact_sheet
from segrecord.pipeline.loader import Loader
from tests.inspection.preview.conftest import (
    BACKDROP,
    CHINESE,
    MARKUP,
    ODD_KEY,
    ZOOM,
    video_mask,
    write_config,
)


def first_image():
    """Regions by size: 0 is the L, and 1 the crowd."""
    owners = np.full((32, 64), -1)
    owners[4:28, 4:12] = owners[20:28, 4:20] = 0
    owners[8:24, 32:56] = 1
    return owners


def enlarged(values, zoom=ZOOM):
    return values.repeat(zoom, 0).repeat(zoom, 1)


def names(frame):
    return np.array([*(region.text for region in frame.regions), ""])[frame.owners]


def test_stored_objects(instances):
    records = segrecord.open(instances / "train")
    cards = list(stored_cards(records, wanted_rows(records, [], []), 9))
    assert [(card.title, card.note) for card in cards] == [
        ("1", "64×32, 2 objects"),
        ("2", "64×32, 2 objects"),
        (ODD_KEY, "64×32, 2 objects"),
        ("4", "64×32, 0 objects"),
    ]
    (frame,) = cards[0].frames
    assert np.array_equal(frame.owners, enlarged(first_image()))
    assert [(region.text, region.box) for region in frame.regions] == [
        (MARKUP, (4 / 64, 4 / 32, 20 / 64, 28 / 32)),
        (f"{CHINESE} (crowd)", (32 / 64, 8 / 32, 56 / 64, 24 / 32)),
    ]


@pytest.mark.parametrize(
    ("masks", "dtype", "channels"),
    [
        ("dense", "float16", "rgb"),
        ("packed", "uint8", "bgr"),
        ("roi", "float32", "bgr"),
        ("index", "uint8", "rgb"),
    ],
)
def test_batches_turn_back_into_images(instances, tmp_path, masks, dtype, channels):
    output = {"masks": masks, "dtype": dtype, "channels": channels, "roi_size": 24, "mean": [10, 100, 200]}
    config = segrecord.load_config(write_config(tmp_path / "c.yaml", output=output))
    records = segrecord.open(instances / "train")
    (card,) = pipeline_cards(records, wanted_rows(records, [], ["1"]), 9, config, "train")
    (frame,) = card.frames
    assert card.note == "128×64, 2 objects, flipped"
    expected = np.pad(first_image()[:, ::-1], ((0, 32), (0, 64)), constant_values=-1)
    assert np.array_equal(frame.owners, enlarged(expected, 8))
    assert [region.crowd for region in frame.regions] == [False, True]
    assert frame.regions[0].box == (44 / 128, 4 / 64, 60 / 128, 28 / 64)
    assert (frame.image.getpixel((100, 100)), frame.image.getpixel((900, 400))) == (BACKDROP, (0, 0, 0))


def test_cards_hold_the_bytes_that_training_gets_in_its_order(instances, tmp_path):
    steps = [{"expand": {"prob": 1}}, {"resize": {"width": 1024, "height": 512}}, "flip"]
    output = {"dtype": "uint8", "max_instances": 1, "drop_extra_objects": True}
    path = write_config(tmp_path / "c.yaml", steps, seed=5, output=output)
    config, records = segrecord.load_config(path), segrecord.open(instances / "train")
    images = [image.copy() for batch in Loader(config, "train", records=records) for image in batch["image"]]
    cards = list(pipeline_cards(records, np.ones(4, bool), 9, config, "train"))
    assert np.array_equal([np.array(card.frames[0].image).transpose(2, 0, 1) for card in cards], images)
    assert sum("1 object (1 more did not fit)" in card.note for card in cards) == 3


def test_one_image_on_its_own_keeps_its_shape_and_takes_notes(instances):
    records = segrecord.open(instances / "train")
    plain, noted = (
        annotated(records.record(0), records.labels, Fonts(), notes) for notes in ((), ("", "0.87"))
    )
    assert (plain.size, plain.getpixel((500, 250))) == ((512, 256), BACKDROP)
    assert plain.getpixel((60, 150)) != BACKDROP  # inside the L
    changed = np.flatnonzero((np.array(plain) != np.array(noted)).any(axis=(1, 2)))
    assert (changed.min(), changed.max()) == (8 * 8 - 16, 8 * 8 - 1)  # the crowd's name, above its box


def test_videos_and_clips(videos, tmp_path):
    def expected(frame):
        return enlarged(
            np.select([video_mask(frame) == 3, video_mask(frame) == 255], ["object 3", "ignore"], "")
        )

    records = segrecord.open(videos)
    long, short = stored_cards(records, np.ones(9, bool), 9)
    assert [frame.key for frame in long.frames] == [f"long/0000{n}" for n in (0, 2, 4, 6)]
    assert (short.title, short.note) == ("short", "64×32, 2 of 2 frames")
    assert np.array_equal(names(long.frames[3]), expected(6))

    path = write_config(tmp_path / "c.yaml", [{"pad": {"width": 64, "height": 32}}], clip={"frames": 3})
    (clip,) = pipeline_cards(
        records, wanted_rows(records, [], ["short"]), 9, segrecord.load_config(path), "train"
    )
    assert [frame.key for frame in clip.frames] == ["short/00000", "short/00001", "filler"]
    assert np.array_equal(names(clip.frames[1]), expected(1))
    assert (names(clip.frames[2]) == "ignore").all()


def test_panoptic_regions_are_named_on_themselves():
    labels = LabelSpace(Task.PANOPTIC, ("road", "car"), (False, True), (0, 1), divisor=1000)
    label_map = np.zeros((32, 64), np.int32)  # A ring of road, whose centre is not road.
    label_map[4:28, 4:30], label_map[4:28, 30:50], label_map[4:28, 50:60] = 1001, 1002, 1000
    label_map[0, :3] = 255_000
    frame = pictures.of_label_map("k", np.zeros((32, 64, 3), np.uint8), label_map, labels)
    under = [label_map[int(region.at[1] * 32), int(region.at[0] * 64)] for region in frame.regions]
    assert list(zip(under, (region.text for region in frame.regions))) == [
        (0, "road"),
        (1001, "car"),
        (1002, "car"),
        (1000, "car (crowd)"),
        (255_000, "ignore"),
    ]


def test_a_label_map_with_very_many_values_names_only_the_largest():
    labels = LabelSpace.of_names(Task.VIDEO, [])
    label_map = enlarged(np.arange(1000, 21_000).reshape(100, 200), 2)
    frame = pictures.of_label_map("k", np.zeros((200, 400, 3), np.uint8), label_map, labels)
    under = [
        label_map[int(region.at[1] * 200 + 0.2), int(region.at[0] * 400 + 0.2)] for region in frame.regions
    ]
    assert under == [region.label for region in frame.regions] and len(set(under)) == 20_000
    sheet = Image.open(io.BytesIO(contact_sheet([pictures.Card("k", "", [frame])], "")))
    assert sheet.height < 2000


@pytest.mark.parametrize(
    ("classes", "keys", "rows"),
    [
        ([CHINESE], [], [1, 2]),
        ([MARKUP, CHINESE], [], [0, 1, 2]),
        ([], ["4", "*odd*"], [2, 3]),
        ([MARKUP], ["?"], [0]),
    ],
)
def test_choosing_rows(instances, classes, keys, rows):
    assert np.flatnonzero(wanted_rows(segrecord.open(instances / "train"), classes, keys)).tolist() == rows
