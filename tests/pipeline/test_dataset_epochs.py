"""Which epoch each pass over a MindSpore dataset is, however it is iterated."""

import inspect
import itertools
import threading
import weakref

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
    assert rows(dataset) == epochs[0]
    assert rows(dataset.take(1)) == epochs[1][:6]
    assert rows(dataset) == epochs[1]


def test_an_iterator_is_freed_without_the_garbage_collector(make):
    """MindSpore deadlocks if a pipeline's own thread collects it."""
    dataset = make()
    iterator = dataset.create_tuple_iterator()
    dataset.set_epoch(1)
    next(iterator)
    dropped = weakref.ref(iterator)
    del iterator
    assert dropped() is None


def test_loops_that_break_off_move_on(make, epochs):
    dataset = make()
    assert [rows(itertools.islice(dataset, 3)) for _ in range(2)] == [epochs[0][:6], epochs[1][:6]]
    three, one = make().take(3), make().take(1)
    assert [rows(three), rows(three)] == [epochs[0][:6], epochs[1][:6]]
    assert [rows(one) for _ in range(3)] == [epochs[0][:2], epochs[0][:2], epochs[1][:2]]
    assert trained(make().take(1), {"epoch": 3}) == epochs[0][:2] + epochs[1][:2] + epochs[2][:2]


def test_an_endless_repeat_that_is_broken_off_goes_on_after_the_epochs_it_used(make, epochs):
    dataset = make().repeat()
    assert rows(itertools.islice(dataset, 13)) == epochs[0] + epochs[1] + epochs[2][:2]
    assert rows(itertools.islice(dataset, 2)) == epochs[3][:4]


def test_evaluation_starts_at_its_beginning(config):
    dataset = segrecord.create_dataset(config, "eval")
    for steps in (1, 1, 1, 3, 6, 6):
        assert rows(itertools.islice(dataset, steps)) == [*range(2 * steps)]


def test_set_epoch(make, epochs):
    dataset = make()
    dataset.set_epoch(5)
    iterator = dataset.create_tuple_iterator()
    assert rows(iterator) == epochs[5]
    dataset.set_epoch(6)
    assert rows(iterator) == epochs[6]
    dataset.set_epoch(2)
    assert [rows(iterator), rows(dataset)] == epochs[2:4]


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
    assert trained(make().repeat(2), {"epoch": 3, "initial_epoch": 2}) == epochs[4] + epochs[5]
    resumed = make(consumed=8).repeat(2)
    assert (resumed.get_dataset_size(), rows(resumed)) == (8, epochs[0][8:] + epochs[1])


def test_a_zipped_dataset_follows_the_same_rules(config, epochs):
    zipped = ds.zip((ds.NumpySlicesDataset(list(range(6)), ["n"]), segrecord.create_dataset(config)))
    assert rows(itertools.islice(zipped, 1)) == epochs[0][:2]
    assert [rows(zipped), rows(itertools.islice(zipped, 2)), rows(zipped)] == [
        epochs[0],
        epochs[1][:4],
        epochs[2],
    ]
    zipped.set_init_step(7)
    with pytest.raises(UsageError, match="set_init_step on this dataset"):
        rows(zipped)


def test_each_part_of_a_concatenation_follows_its_own_epochs(make, epochs):
    joined = make() + make(epoch=4)
    assert [rows(joined), rows(joined)] == [epochs[0] + epochs[4], epochs[1] + epochs[5]]
    joined.set_epoch(7)
    assert rows(joined) == epochs[7] * 2


def test_measuring_a_dataset_does_not_move_it(make, epochs):
    filtered = make().filter(lambda index: True, "index")
    assert (filtered.get_dataset_size(), rows(filtered)) == (6, epochs[0])


def test_model_train_goes_on_where_it_stopped(make, epochs):
    assert trained(make(), {"epoch": 2}, {"epoch": 1}) == epochs[0] + epochs[1] + epochs[2]


@pytest.mark.parametrize("first", [0, 3])
def test_model_train_starts_at_its_initial_epoch(make, epochs, first, caplog):
    assert trained(make(epoch=first), {"epoch": 5, "initial_epoch": 3}) == epochs[3] + epochs[4]
    assert not caplog.text


def test_initial_epoch_is_followed_after_a_trial(make, epochs):
    assert trained(make(), {"epoch": 1}, {"epoch": 6, "initial_epoch": 5}) == epochs[0] + epochs[5]


def test_initial_epoch_and_another_stated_epoch_are_refused(make):
    with pytest.raises(UsageError, match=r"initial_epoch=3 means epoch 3 .* put at epoch 1"):
        trained(make(epoch=1), {"epoch": 4, "initial_epoch": 3})


def test_callbacks_may_look_and_set_epochs_and_are_told_the_steps_of_a_whole_epoch(make, epochs):
    dataset, told = make(epoch=2, consumed=8), set()

    def look_and_jump(context):
        told.add(context.original_args().batch_num)
        next(iter(dataset))
        if context.original_args().cur_epoch_num == 4:
            dataset.set_epoch(7)

    callback = mindspore.train.LambdaCallback(on_train_epoch_end=look_and_jump)
    seen = trained(dataset, {"epoch": 5, "initial_epoch": 2, "callbacks": callback})
    assert (seen, told) == (epochs[2][8:] + epochs[3] + epochs[7], {6})


def test_fault_recovery_takes_an_iterator_back_to_its_step(make, epochs):
    iterator = make().create_tuple_iterator(num_epochs=4)
    assert [rows(iterator) for _ in range(3)] == epochs[:3]
    iterator._reset(6 + 2, 6)
    assert [rows(iterator) for _ in range(3)] == [epochs[1][4:], epochs[2], epochs[3]]


@pytest.mark.parametrize(
    ("owner", "function", "old", "new"),
    [
        (mindspore.Model, "_train", "_train", "_run"),
        (mindspore.Model, "_train", "cb_params", "parameters"),
        (ds.Dataset, "create_ir_tree", "create_ir_tree", "build_tree"),
        (ds.Dataset, "parse_tree", "pre_parse", "post_parse"),
    ],
)
def test_a_mindspore_with_other_internals_is_refused(config, monkeypatch, owner, function, old, new):
    """One of MindSpore's functions gets another name, another variable or another callee."""
    changed = inspect.unwrap(getattr(owner, function))
    code = changed.__code__
    names = {
        key: tuple(new if name == old else name for name in getattr(code, key))
        for key in ("co_names", "co_varnames")
    }
    dataset = segrecord.create_dataset(config)
    dataset.post_parse = lambda node: node
    name = new if code.co_name == old else code.co_name
    monkeypatch.setattr(changed, "__code__", code.replace(co_name=name, **names))
    with pytest.raises((segrecord.Error, RuntimeError), match=r"has changed .* was checked on MindSpore 2"):
        trained(dataset, {"epoch": 4, "initial_epoch": 3})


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


def test_an_iterator_that_another_has_overtaken_goes_on_after_it(make, epochs):
    dataset = make()
    kept = dataset.create_tuple_iterator(num_epochs=2)
    assert [rows(kept), rows(dataset), rows(kept), rows(dataset)] == epochs[:4]
    with pytest.raises(RuntimeError, match="EOF"):
        next(kept)
