import numpy as np
import pytest

from segrecord.pipeline.plan import Plan
from tests.pipeline.sets import (
    blobs,
    first_sample,
    make_batches,
    make_record,
    noise,
    pad,
    render,
    sample_centres,
    samples_of,
    tight_box,
)


@pytest.mark.parametrize("flipped", [False, True])
def test_roi_masks_are_the_source_mask_at_the_centres_of_a_grid_over_the_box(flipped):
    rng = np.random.default_rng(1)
    masks = blobs(rng, 5, 53, 71)
    plan = Plan.of([make_record(noise(rng, 53, 71), masks)]).padded(9, 4, 99, 80, (0, 0, 0)).resized(31, 17)
    rois = render(plan.flipped() if flipped else plan, masks="roi", roi_size=27)["mask"]
    for roi, mask in zip(rois, masks):
        x0, y0, x1, y1 = tight_box(mask)
        expected = sample_centres(mask[y0:y1, x0:x1], 27, 27)
        np.testing.assert_array_equal(roi, expected[:, ::-1] if flipped else expected)
    assert not rois[5].any()


def test_past_max_instances_crowds_go_first_and_the_loss_is_reported(caplog):
    masks = [np.eye(6, k=k, dtype=bool) for k in range(5)]
    record = make_record(np.zeros((6, 6, 3), np.uint8), masks, crowd=[True, False, True, False, False])
    sample = samples_of(make_batches([record] * 3, [pad(6, 6)], output={"max_instances": 4}))[0]
    assert sample["label"].tolist() == [1, 2, 4, 5]
    assert sample["valid_num"].tolist() == [False, True, True, True]
    np.testing.assert_array_equal(sample["mask"], [masks[k] for k in (0, 1, 3, 4)])
    assert "dropped 3 objects in all of epoch 0" in caplog.text and "max_instances=4" in caplog.text


def test_an_index_mask_has_the_slots_at_the_middles_of_its_cells_with_smaller_objects_on_top():
    masks = np.zeros((4, 8, 13), bool)
    masks[0, 1:3, 5:7] = masks[1, :, :8] = masks[2, 4:, 5:] = masks[3, 2, 2] = True
    record = make_record(np.zeros((8, 13, 3), np.uint8), masks)
    output = {"masks": "index", "max_instances": 3, "drop_extra_objects": True}
    sample = first_sample([record], [pad(13, 8)], output=output)
    assert sample["mask"].dtype == np.int32
    assert sample["mask"].tolist() == [[2, 1, 0, 0], [2, 3, 3, 3]]  # The fourth object has no slot.


@pytest.mark.parametrize("engine", ["fused", "plain"])
@pytest.mark.parametrize(
    ("form", "side", "kept"),
    [
        ("dense", 8, [1, 3, 5, 6]),  # Columns 2, 6, 10 and so on are sampled, and those rows.
        ("packed", 8, [1, 3, 5, 6]),
        ("index", 32, [1, 3, 6]),  # The same pixels. The block's one cell goes to the smaller dot.
        ("roi", 8, [1, 2, 3, 5, 6]),  # A wire fills its box, and the frame has no pixel at a cell's center.
    ],
)
def test_an_object_whose_mask_is_empty_is_left_out_unless_it_is_a_crowd(engine, form, side, kept):
    masks = np.zeros((6, 32, 32), bool)
    masks[0, 1:20, 2] = masks[1, 1:20, 4] = masks[2, 1:20, 5] = masks[3] = masks[4, 25:28, 25:28] = True
    masks[3, 1:-1, 1:-1], masks[5, 26, 26] = False, True
    record = make_record(np.zeros((32, 32, 3), np.uint8), masks, crowd=np.arange(6) == 2)
    steps, output = [{"resize": {"width": side, "height": side}}], {"masks": form, "roi_size": 4}
    sample = first_sample([record], steps, engine=engine, output=output)
    assert sample["label"].tolist() == kept + [-1] * (8 - len(kept))
    boxes = [np.array(tight_box(masks[label - 1])) * side / 32 for label in kept]
    np.testing.assert_array_equal(sample["box"][: len(kept)], boxes)
    for slot in np.flatnonzero(sample["valid_num"]):
        assert (sample["mask"] == slot + 1 if form == "index" else sample["mask"][slot]).any()
    sample = first_sample([record], steps, engine=engine, output={**output, "keep_empty_masks": True})
    assert sample["label"][:7].tolist() == [1, 2, 3, 4, 5, 6, -1]
