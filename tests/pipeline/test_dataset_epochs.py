"""Which epoch each pass over a MindSpore dataset is, however it is iterated."""

import itertools
import threading

import mindspore
import mindspore.dataset as ds
import pytest

import segrecord
from segrecord.core.errors import UsageError
from segrecord.pipeline.loader import Loader


def rows(iterable):
    return [row for batch in iterable for row in batch[-1].asnumpy().tolist()]


def mapped(dataset):
    return dataset.map(lambda image: image, "image")


def trained(dataset, *calls):
    """The rows that a model sees in these calls of `Model.train`."""
    seen = []

    class Recorder(mindspore.nn.Cell):
        def construct(self, image, image_shape, box, label, valid_num, mask, index):
            seen.extend(index.asnumpy().tolist())
            return box.sum()

    model = mindspore.Model(Recorder())
    for call in calls:
        model.train(train_dataset=dataset, **call)
    return seen


@pytest.fixture(params=[lambda dataset: dataset, mapped], ids=["plain", "mapped"])
def make(request, config):
    return lambda **place: request.param(segrecord.create_dataset(config, "train", **place))


def test_each_whole_pass_is_the_next_epoch_whichever_iterator_made_it(make, epochs):
    dataset = make(epoch=1)
    assert [rows(dataset), rows(dataset)] == epochs[1:3]
    endless = dataset.create_tuple_iterator()
    assert [rows(endless), rows(endless)] == epochs[3:5]
    assert rows(itertools.islice(dataset, 6)) == epochs[5]
    assert rows(dataset) == epochs[6]


def test_a_look_does_not_move_it_though_mindspore_reads_ahead(config_file, epochs, monkeypatch):
    batches, read_ahead = Loader.batches, threading.Event()

    def watched(loader, epoch, consumed):
        yield from batches(loader, epoch, consumed)
        read_ahead.set()

    monkeypatch.setattr(Loader, "batches", watched)
    dataset = segrecord.create_dataset(segrecord.load_config(config_file, ["batch_size=6"]))
    assert dataset.output_shapes()[0] == [6, 3, 32, 48] and len(dataset.output_types()) == 7
    read_ahead.clear()
    iterator = dataset.create_tuple_iterator()
    next(iterator)
    assert read_ahead.wait(60), "MindSpore never read to the end of the epoch"
    assert rows(dataset.take(1)) == epochs[0][:6]
    assert rows(dataset) == epochs[0]


def test_set_epoch(make, epochs):
    dataset = make()
    dataset.set_epoch(5)
    iterator = dataset.create_tuple_iterator()
    assert rows(iterator) == epochs[5]
    dataset.set_epoch(6)
    assert rows(iterator) == epochs[6]
    dataset.set_epoch(2)
    with pytest.raises(UsageError, match="Make a new iterator after set_epoch"):
        next(iterator)
    assert rows(dataset) == epochs[2]


def test_a_resumed_dataset_goes_on_with_whole_epochs(make, epochs):
    dataset = make(epoch=2, consumed=8)
    assert (dataset.get_dataset_size(), rows(dataset)) == (2, epochs[2][8:])
    assert (dataset.get_dataset_size(), rows(dataset)) == (6, epochs[3])
    iterator = make(epoch=2, consumed=8).create_tuple_iterator(num_epochs=3)
    assert [rows(iterator) for _ in range(3)] == [epochs[2][8:], epochs[3], epochs[4]]


def test_repeat_holds_several_epochs(make, epochs):
    dataset = make().repeat(2)
    assert dataset.get_dataset_size() == 12
    assert [rows(dataset), rows(dataset)] == [epochs[0] + epochs[1], epochs[2] + epochs[3]]


def test_a_zipped_dataset_moves_on_too(config, epochs):
    zipped = ds.zip((ds.NumpySlicesDataset(list(range(6)), ["n"]), segrecord.create_dataset(config)))
    assert [rows(zipped), rows(zipped)] == epochs[:2]


def test_model_train_goes_on_where_it_stopped(make, epochs):
    assert trained(make(), {"epoch": 2}, {"epoch": 1}) == epochs[0] + epochs[1] + epochs[2]


@pytest.mark.parametrize("first", [0, 3])
def test_model_train_starts_at_its_initial_epoch(make, epochs, first, caplog):
    assert trained(make(epoch=first), {"epoch": 5, "initial_epoch": 3}) == epochs[3] + epochs[4]
    assert not caplog.text


def test_model_train_tells_of_what_cannot_be_right(make, epochs, caplog):
    assert trained(make(epoch=1), {"epoch": 4, "initial_epoch": 3}) == epochs[1]
    assert "initial_epoch=3, but the dataset goes on at its own epoch 1" in caplog.text
    assert trained(make(consumed=8), {"epoch": 2}) == epochs[0][8:] + epochs[1]
    assert "counts 2 steps for every epoch" in caplog.text


def test_set_init_step(make, epochs):
    dataset = make()
    dataset.set_init_step(6 * 2 + 4)
    assert dataset.get_dataset_size() == 6
    assert trained(dataset, {"epoch": 4, "initial_epoch": 2}) == epochs[2][8:] + epochs[3]
    with pytest.raises(UsageError, match="set_init_step cannot tell"):
        make().skip(1).set_init_step(3)


def test_the_batch_size_outlives_other_operations(make):
    assert make().project(["image"]).repeat(2).get_batch_size() == 2
    assert make().batch(3).get_batch_size() == 6


def test_split_is_refused_unless_the_order_is_fixed(make, config):
    with pytest.raises(UsageError, match="holdout"):
        make().split([0.5, 0.5], randomize=False)
    first, second = segrecord.create_dataset(config, "eval").split([4, 2], randomize=False)
    assert [rows(first), rows(second), rows(first)] == [[*range(8)], [*range(8, 12)], [*range(8)]]
    with pytest.raises(UsageError, match="randomize"):
        segrecord.create_dataset(config, "eval").split([4, 2])


def test_each_pass_over_a_part_of_a_fixed_order_is_augmented_anew(config_file):
    config = segrecord.load_config(config_file, ["train.shuffle=false"])
    first, _ = segrecord.create_dataset(config).split([4, 2], randomize=False)
    passes = [[batch[2].asnumpy().tolist() for batch in first] for _ in range(2)]
    loader = segrecord.create_loader(config)
    assert passes == [[batch["box"].tolist() for batch in loader][:4] for _ in range(2)]
    assert passes[0] != passes[1]


def test_an_iterator_that_another_has_overtaken_says_so(make, caplog):
    dataset = make()
    kept = dataset.create_tuple_iterator()
    assert rows(kept) != rows(dataset) and not caplog.text
    next(kept)
    assert "this iterator repeats epoch 1" in caplog.text
