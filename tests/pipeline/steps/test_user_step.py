import re

import numpy as np
import pytest

from segrecord.core.errors import ConfigError, RunError
from tests.conftest import ROOT
from tests.pipeline.sets import (
    InMemory,
    blobs,
    first_sample,
    hwc,
    make_batches,
    make_record,
    noise,
    pad,
    samples_of,
)

HERE = __name__
RNG = np.random.default_rng(0)
RECORD = make_record(noise(RNG, 21, 35), blobs(RNG, 3, 21, 35), crowd=[False, True, False])


def unchanged(sample, rng):
    return sample


def invert_in_place(sample, rng):
    sample.image[:] = 255 - sample.image
    return sample


def keep_first(sample, rng, count):
    return sample.replace(
        **{name: getattr(sample, name)[:count] for name in ("boxes", "labels", "crowd", "masks")}
    )


def random_grey(sample, rng):
    return sample.replace(image=np.full_like(sample.image, rng.integers(256)), label_map=sample.label_map + 1)


def forgets_to_return(sample, rng):
    pass


def drops_only_labels(sample, rng):
    return sample.replace(labels=sample.labels[:1])


def makes_floats(sample, rng):
    return sample.replace(image=sample.image / 255)


def blurs_masks(sample, rng):
    return sample.replace(masks=(sample.masks + np.roll(sample.masks, 1, 2).astype(float)) / 2)


def forgets_labels(sample, rng):
    return sample.replace(labels=None)


def divides_label_map(sample, rng, by):
    return sample.replace(label_map=sample.label_map / by)


def fails(sample, rng):
    return 1 / 0


def test_a_step_that_changes_nothing_changes_nothing():
    before, after = [{"resize": {"width": 50, "height": 31}}, {"flip": {"prob": 1}}], [pad(64, 32)]
    expected = first_sample([RECORD], [*before, *after])
    sample = first_sample([RECORD], [*before, f"{HERE}:unchanged", *after])
    for name, column in expected.items():
        np.testing.assert_allclose(sample[name], column, atol=1e-5, err_msg=name)


def test_a_step_sees_only_the_steps_before_it():
    plain = hwc(first_sample([RECORD], [pad(40, 21)]))
    sample = hwc(first_sample([RECORD], [pad(40, 21), f"{HERE}:invert_in_place", pad(44, 21)]))
    np.testing.assert_array_equal(sample[:, :40], 255 - plain)
    assert not sample[:, 40:].any()


@pytest.mark.parametrize("count", [0, 2])
def test_a_step_takes_options_and_may_drop_objects(count):
    sample = first_sample([RECORD], [{f"{HERE}:keep_first": {"count": count}}, pad(35, 21)])
    assert sample["label"].tolist() == [1, 2][:count] + [-1] * (8 - count)
    assert sample["mask"].any(axis=(1, 2)).sum() == count


def test_the_frames_of_a_clip_get_the_same_random_numbers():
    frame = make_record(noise(RNG, 4, 4), label_map=np.ones((4, 4), int))
    records = InMemory([frame] * 9, "video", [("one", 9)])
    samples = samples_of(make_batches(records, [f"{HERE}:random_grey", pad(4, 4)], clip={"frames": 3}))
    assert all(len(np.unique(each["image"])) == 1 and (each["label_map"] == 2).all() for each in samples)
    assert len({each["image"].max() for each in samples}) > 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("forgets_to_return", "NoneType, not a sample"),
        ("drops_only_labels", r"crowd has the shape \[3\], not \[1\]"),
        ("makes_floats", r"image is float64 \[21, 35, 3\], not uint8"),
        ("blurs_masks", "masks holds fractions"),
        ("forgets_labels", "NoneType"),
        ("fails", r"test_user_step.py, line \d+: ZeroDivisionError"),
    ],
)
def test_a_faulty_step_is_named_with_its_sample(name, message):
    with pytest.raises(RunError, match=f"{name}.*'image'.*{message}"):
        first_sample([RECORD], [f"{HERE}:{name}", pad(35, 21)])


def test_a_label_map_of_floats_must_hold_whole_numbers():
    records = InMemory([make_record(noise(RNG, 1, 2), label_map=np.array([[2, 6]]))], "semantic")
    halved = first_sample(records, [{f"{HERE}:divides_label_map": {"by": 2}}, pad(2, 1)])
    assert halved["label_map"].tolist() == [[1, 3]]
    with pytest.raises(RunError, match="label_map holds fractions"):
        first_sample(records, [{f"{HERE}:divides_label_map": {"by": 4}}, pad(2, 1)])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("no_such_module:step", "cannot import 'no_such_module'"),
        (f"{HERE}:unchnged", "Did you mean 'unchanged'"),
        (f"{HERE}:keep_first", "missing a required argument: 'count'"),
    ],
)
def test_a_step_that_cannot_be_called_is_a_config_error(step, message):
    with pytest.raises(ConfigError, match=message):
        make_batches([RECORD], [step, pad(35, 21)])


def test_the_documented_step_works(tmp_path, monkeypatch):
    code = re.search(
        r"```python\n(# my_steps.py.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S
    )
    (tmp_path / "my_steps.py").write_text(code[1])
    monkeypatch.syspath_prepend(tmp_path)
    image = hwc(first_sample([RECORD], [{"my_steps:erase": {"size": 5}}, pad(35, 21)]))
    changed = (image != hwc(first_sample([RECORD], [pad(35, 21)]))).any(axis=2)
    assert changed.sum() == 25 and (image[changed] == 128).all()
