import numpy as np
import pytest

from tests.pipeline.sets import blobs, hwc, make_batches, make_record, pad, samples_of


def test_images_are_blended_and_the_objects_of_both_stay_whole():
    rng = np.random.default_rng(0)
    masks = [blobs(rng, 2, 9, 11) for _ in range(2)]
    rows = [
        make_record(np.full((9, 11, 3), 250 * n, np.uint8), masks[n], [2 * n, 2 * n + 1]) for n in range(2)
    ]
    steps = [pad(11, 9), {"mixup": {"prob": 0.5, "alpha": 12, "beta": 4}}, pad(12, 9, color=[7, 7, 7])]
    shares, mixed = [], 0
    for n, sample in enumerate(samples_of(make_batches(rows * 300, steps))):
        labels = sample["label"][sample["valid_num"]].tolist()
        np.testing.assert_array_equal(
            sample["mask"][: len(labels), :, :11], [masks[k // 2][k % 2] for k in labels]
        )
        assert labels[0] == n % 2 * 2 and (sample["image"][..., 11] == 7).all()
        (value,) = np.unique(sample["image"][..., :11])
        mixed += len(labels) == 4
        if len(set(labels)) == 4:
            shares.append(value / 250 if n % 2 else 1 - value / 250)
    assert mixed / 600 == pytest.approx(0.5, abs=0.06)
    assert np.mean(shares) == pytest.approx(0.75, abs=0.03) and np.std(shares) == pytest.approx(
        0.105, abs=0.02
    )


def test_a_color_step_changes_the_blend_and_not_its_parts():
    rows = [make_record(np.full((2, 2, 3), color, np.uint8)) for color in [(200, 0, 0), (0, 200, 200)]]
    steps = [pad(2, 2), {"mixup": {"prob": 1, "alpha": 1e6, "beta": 1e6}}, {"hsv": {"hue": 1, "value": 0}}]
    # Half red and half cyan is gray, which has no hue to change.
    colors = [tuple(hwc(each)[0, 0]) for each in samples_of(make_batches(rows * 30, steps))]
    assert colors.count((100, 100, 100)) > 20


def test_a_sample_of_another_size_is_rescaled_to_fit():
    rows = [make_record(np.zeros((*size, 3), np.uint8), [np.ones(size, bool)]) for size in [(8, 8), (2, 4)]]
    samples = samples_of(make_batches(rows * 10, [{"mixup": {"prob": 1}}, pad(8, 8)]))
    assert {tuple(each["box"][1].tolist()) for each in samples} == {
        (0, 0, 8, 8),
        (0, 0, 8, 4),
        (0, 0, 2, 2),
        (0, 0, 4, 2),
    }
