"""Order, sharding, resuming and sampling, on numbered samples."""

import hashlib
import struct
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

from segrecord.config import Config
from segrecord.core.errors import DataError
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.pipeline.sampler import Order, Sampler, sample_rng
from tests.pipeline.sets import InMemory, make_batches, make_record, numbered, pad, samples_of

RANDOM = [
    {"expand": {}},
    {"scale_jitter": {"width": 16, "height": 16}},
    {"crop": {"width": 16, "height": 16}},
    "flip",
    "ssd_color",
    pad(16, 16),
    "copy_paste",
]
PLAIN = [pad(8, 6)]


def by_position(rows, world_size, batch_size, workers=1, epoch=0, consumed=0, mode="train", **train):
    """The bytes at each position from `consumed` on, put together from all ranks."""
    options = {"batch_size": batch_size, "workers": workers, "train": {"shuffle": True, **train}}
    steps = RANDOM if mode == "train" else PLAIN
    per_rank = [
        list(make_batches(rows, steps, mode, rank, world_size, **options).batches(epoch, consumed))
        for rank in range(world_size)
    ]
    assert len({len(batches) for batches in per_rank}) == 1
    return [
        (int(batch["index"][slot]), b"".join(column[slot].tobytes() for column in batch.values()))
        for step in zip(*per_rank)
        for batch in step
        for slot in range(batch_size)
    ]


@pytest.mark.parametrize(
    ("world_size", "batch_size", "workers"), [(1, 4, 5), (2, 2, 1), (3, 2, 2), (8, 3, 3)]
)
def test_a_position_holds_the_same_bytes_for_any_ranks_batches_and_workers(world_size, batch_size, workers):
    rows, stride = numbered(53), world_size * batch_size
    whole = by_position(rows, 1, 1, epoch=2)
    assert sorted(index for index, _ in whole) == list(range(53))
    assert by_position(rows, world_size, batch_size, workers, epoch=2) == whole[: 53 // stride * stride]
    resumed = by_position(rows, world_size, batch_size, workers, epoch=2, consumed=7)
    assert resumed == whole[7 : 7 + 46 // stride * stride]


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_evaluation_yields_each_row_once_and_then_filler(world_size):
    indices = [index for index, _ in by_position(numbered(13), world_size, 2, mode="eval")]
    assert indices == [*range(13), *[-1] * (-13 % (2 * world_size))]


def test_filler_has_no_image_and_no_objects():
    filler = samples_of(make_batches(numbered(3)[1:2], PLAIN, "eval", batch_size=2))[1]
    assert (filler["label"] == -1).all()
    assert not any(filler[name].any() for name in ("image", "box", "valid_num", "mask"))


def test_seed_and_epoch_each_change_the_order():
    orders = {tuple(Order(np.ones(50), True, seed).epoch(epoch)) for seed in range(3) for epoch in range(3)}
    assert len(orders) == 9


def test_resuming_reads_no_row_before_its_position():
    records = InMemory(numbered(40))
    assert [each["index"] for each in samples_of(make_batches(records, PLAIN), consumed=37)] == [37, 38, 39]
    assert records.reads == [37, 38, 39]


@pytest.mark.slow
def test_1024_ranks_share_ten_million_rows():
    order = Order(np.ones(10_000_000), True, 0).epoch(5)
    assert (np.bincount(order) == 1).all() and len(order) == 10_000_000
    records = Mock(labels=LabelSpace.of_names(Task.INSTANCE, []), __len__=lambda _: len(order))
    view = Mock(records=records, images=records, repeats=np.ones(len(order)))
    for training, steps in ((True, 610), (False, 611)):  # 10,000,000 / (1,024 × 16) = 610.35
        sampler = Sampler(view, Config(batch_size=16), training, 0, 1024)
        assert sampler.steps() == steps
        uses = np.zeros(steps * 1024 * 16, np.int8)
        for rank in range(1024):
            sampler.rank = rank
            starts = np.array([sampler.positions(step).start for step in range(steps)])
            uses[starts[:, None] + np.arange(16)] += 1
        assert (uses == 1).all()


def test_too_few_samples_for_one_step_is_an_error():
    with pytest.raises(DataError, match=r"has 5 samples .* one step needs 6 \(batch_size 2 on 3 devices\)"):
        make_batches(numbered(5), PLAIN, world_size=3, batch_size=2)


def rows_of_classes(classes):
    """Class 9 stands for a crowd."""
    image, mask = np.zeros((6, 8, 3), np.uint8), np.ones((6, 8), bool)
    return [make_record(image, [mask] * len(labels), labels, [n == 9 for n in labels]) for labels in classes]


def test_skip_empty_leaves_out_images_with_nothing_to_learn_from():
    rows = rows_of_classes([[1], [], [9], [2, 9]])
    assert [each["index"] for each in samples_of(make_batches(rows, PLAIN, train={"skip_empty": True}))] == [
        0,
        3,
    ]
    assert len(samples_of(make_batches(rows, PLAIN, "eval", train={"skip_empty": True}))) == 4


def test_repeat_factors_follow_the_rarest_class_in_epochs_of_one_length():
    rows = rows_of_classes([[1, 2], *[[1, 3]] * 4, *[[1]] * 15])
    batches = make_batches(rows, PLAIN, train={"repeat_threshold": 0.5, "shuffle": True})
    epochs = [batches.sampler.order.epoch(epoch) for epoch in range(400)]
    expected = [(0.5 / 0.05) ** 0.5, *[(0.5 / 0.2) ** 0.5] * 4, *[1] * 15]
    assert {len(epoch) for epoch in epochs} == {round(sum(expected))}
    counts = np.array([np.bincount(epoch) for epoch in epochs])
    assert (abs(counts - expected) < 1).all()
    # The factors add up to 24.49 and an epoch has 24 places, so their fractions shrink to fit.
    fractions, whole = np.modf(expected)
    fitted = whole + fractions * (24 - whole.sum()) / fractions.sum()
    np.testing.assert_allclose(counts.mean(axis=0), fitted, atol=0.075)  # three standard errors


def test_repeated_samples_shard_and_resume_like_the_rest():
    rows = rows_of_classes([[1, 2], [], *[[1]] * 20])
    options = {"repeat_threshold": 0.9, "skip_empty": True}
    whole = by_position(rows, 1, 1, **options)
    assert Counter(index for index, _ in whole)[0] == 4 and len(whole) == 24
    assert by_position(rows, 3, 2, 2, consumed=6, **options) == whole[6:]


def test_the_random_streams_are_those_of_the_first_release():
    """A checkpoint holds only a place in the order, so a later release must draw the same one."""

    def seeded(name):
        high, low, *stream = struct.unpack("<4Q", hashlib.blake2b(name).digest()[:32])
        step = (stream[0] << 65 | stream[1] << 1 | 1) % 2**128
        state = ((step + (high << 64 | low)) * 0x2360ED051FC65DA44385DF649FCCF645 + step) % 2**128
        bits = np.random.PCG64()
        bits.state = {**bits.state, "state": {"state": state, "inc": step}}
        return np.random.Generator(bits)

    assert Order(np.ones(50), True, 7).epoch(3).tolist() == seeded(b"order 7 3").permutation(50).tolist()
    assert sample_rng(7, 3, 11).random(4).tolist() == seeded(b"sample 7 3 11").random(4).tolist()


def test_the_order_and_the_random_streams_have_the_values_of_the_first_release():
    assert Order(np.ones(12), True, 7).epoch(3).tolist() == [3, 7, 9, 1, 10, 0, 5, 8, 11, 2, 4, 6]
    repeats = np.array([1, 2.5, 1.5, 1, 0, 1.25, 1.75])
    assert Order(repeats, True, 0).epoch(1).tolist() == [6, 1, 2, 6, 0, 1, 5, 2, 3]
    assert Order(repeats, False, 0).epoch(2).tolist() == [0, 1, 1, 1, 2, 3, 5, 6, 6]
    rng = sample_rng(7, 3, 11)
    assert rng.random(2).tolist() == [0.8087280058829013, 0.3876245760642092]
    assert rng.integers(1000, size=4).tolist() == [470, 937, 461, 273]
    assert rng.permutation(5).tolist() == [1, 4, 2, 0, 3]
    assert rng.choice(9, 3, replace=False).tolist() == [7, 0, 5]
