"""The drop-in beside the original with flip and expand on."""

from types import SimpleNamespace

import cv2
import mindspore.dataset as ds
import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp

from segrecord.maskrcnn import create_maskrcnn_dataset as create
from segrecord.pipeline.sampler import Order, sample_rng
from tests.dropins.maskrcnn.oracle import TRAIN, drawn_row, samples_of, write_rows

LEVEL = 1 / 57  # one step of a byte, normalised


def with_draws(original, rng, height, width):
    """Make the original's next sample take the random choices that `rng` makes for ours. Returns them."""
    chance, size, across, down = rng.random(4)
    ratio, expands, flips = 1 + 3 * size, chance < 0.5, rng.random() < 0.5
    left, top = (int(at * (int(side * ratio) - side + 1)) for at, side in ((across, width), (down, height)))
    uniforms = iter([ratio, left, top])
    original.random = SimpleNamespace(randint=lambda _: not expands, uniform=lambda *_: next(uniforms))
    original.config.flip_ratio = float(flips)
    return expands, flips


@pytest.mark.parametrize("keep_ratio", [True, False])
def test_with_the_same_random_choices_it_gives_the_originals_samples(coco, ours, keep_ratio):
    settings = {"img_width": 400, "img_height": 400, "max_instance_count": 14, "keep_ratio": keep_ratio}
    original, seed, choices = coco.original(**settings, device_target="CPU"), 5489, set()
    ds.config.set_seed(seed)
    dataset = create(ours / f"{TRAIN}0", 7, config=coco.config(**settings))
    for epoch in range(2):
        for position, (row, mine) in enumerate(
            zip(Order(np.ones(7), True, seed).epoch(epoch), samples_of(dataset))
        ):
            image = coco.images[row]
            if not coco.annotations(image):
                continue
            choices.add(
                with_draws(original, sample_rng(seed, epoch, position), image["height"], image["width"])
            )
            crowd = [each["iscrowd"] for each in coco.annotations(image)]
            stored = np.column_stack([coco.corners(image), coco.labels(image), crowd])
            pixels = np.array(Image.open(coco.root / "train2017" / image["file_name"]).convert("RGB"))
            masks = coco.masks(image)
            theirs = dict(zip(mine, original.preprocess_fn(pixels, stored, masks, masks.shape, True)))

            for name in ("image_shape", "label", "valid_num"):
                np.testing.assert_array_equal(mine[name], theirs[name])
            count = len(stored)  # It flips boxes one pixel off, and scales both sides by one factor.
            assert np.abs(mine["box"][:count].astype(float) - theirs["box"][:count]).max() <= 1.75
            # It blends the border of an expanded image with the canvas.
            assert np.mean(np.abs(mine["image"].astype(float) - theirs["image"]) > 1.5 * LEVEL) < 0.01
            for mask, shifted in zip(mine["mask"], theirs["mask"][:count].view(np.uint8)):
                outline = cv2.morphologyEx(shifted, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
                assert (
                    np.count_nonzero((mask != shifted) & (outline == 0)) <= 2
                )  # Specks fall between pixels.
    assert len(choices) == 4


@pytest.mark.slow
def test_left_to_chance_it_flips_and_expands_as_the_original_does(coco, tmp_path):
    settings = {
        "img_width": 400,
        "img_height": 320,
        "max_instance_count": 1,
        "flip_ratio": 0.3,
        "expand_ratio": 0.8,
    }
    row = drawn_row(((20, 10, 40, 50, 3, 0),), size=(80, 100))
    write_rows(tmp_path / "set", [row] * 50)
    ds.config.set_seed(0)
    batches = create(tmp_path / "set", 50, config=coco.config(**settings)).repeat(8).project(["box"])
    mine = np.array([sample["box"][0] for sample in samples_of(batches)], float)

    original, masks = coco.original(**settings), np.zeros((1, 80, 100), bool)
    original.random = np.random.RandomState(0)
    original.np = SimpleNamespace(**{**vars(np), "random": original.random})
    stored = np.zeros((80, 100, 3), np.uint8), row["annotation"], masks, masks.shape
    theirs = [original.preprocess_fn(*(np.copy(each) for each in stored), True)[2][0] for _ in range(400)]

    def measures(boxes):
        """Centres and heights, in bins that hide the original's shift by one pixel."""
        return np.round(
            np.array([boxes[:, 0] + boxes[:, 2], boxes[:, 1] + boxes[:, 3], boxes[:, 3] - boxes[:, 1]]) / 20
        )

    for ours, expected in zip(measures(mine), measures(np.array(theirs, float))):
        assert ks_2samp(ours, expected).statistic < 0.1
