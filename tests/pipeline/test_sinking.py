"""Which batches a device gets under data sinking.

MindSpore's own `Model`, `DatasetHelper` and `device_que` run here. A CPU has no device queue, so the network
takes its steps from a log of what the sender's pipeline has made.
"""

import json
import time
from types import SimpleNamespace

import mindspore
import mindspore.dataset as ds
import pytest
from mindspore.dataset.engine import datasets
from mindspore.train import _utils
from mindspore.train import model as model_module
from PIL import Image

import segrecord
from segrecord.core.errors import UsageError
from segrecord.deeplab import SegDataset
from segrecord.pipeline.loader import Loader
from tests.dropins.deeplab_sets import write_modelzoo, write_pairs

pytestmark = pytest.mark.slow


class Device:
    """Stands in for an Ascend device. It was told the steps in `loops`, and its senders those in `limits`."""

    def __init__(self, monkeypatch, log):
        self.loops, self.limits, self.queues, self._seen, self._log = [], [], [], [], log
        context, batches = model_module.context, Loader.batches
        send, queue_node = datasets.TransferDataset.send, datasets.cde.DataQueueNode

        def get_context(key):
            return "Ascend" if key == "device_target" else context.get_context(key)

        def logged(*arguments):
            for batch in batches(*arguments):
                with log.open("a") as file:  # The pipeline may be in another process.
                    print(batch["index"].tolist(), file=file)
                yield batch

        def send_anew(queue, *arguments):
            log.write_text("")
            self._taken = 0
            send(queue, *arguments)
            self.queues.append(queue)

        def limited(*arguments):
            self.limits.append(arguments[5])
            return queue_node(*arguments)

        patch = monkeypatch.setattr
        patch(model_module, "context", SimpleNamespace(**{**vars(context), "get_context": get_context}))
        patch(_utils._cell_graph_executor, "init_dataset", lambda _, loop, *a, **k: self.loops.append(loop))
        patch(mindspore.Model, "_waiting_for_dataset_warmup_ready", lambda *_: None)
        patch(Loader, "batches", logged)
        patch(datasets.TransferDataset, "send", send_anew)
        patch(datasets.cde, "DataQueueNode", limited)
        step = self.step

        class Network(mindspore.nn.Cell):
            def construct(self):
                step()

            def compile(self):
                pass

        self.model = mindspore.Model(Network())

    def step(self):
        deadline = time.monotonic() + 60
        while len(lines := self._log.read_text().split("\n")) < self._taken + 2:
            assert time.monotonic() < deadline, "the device waits for a batch that is never sent"
            time.sleep(0.005)
        self._seen += json.loads(lines[self._taken])
        self._taken += 1

    def train(self, epoch, dataset, **options):
        """The rows that the device takes in this call."""
        self._seen = []
        self.model.train(epoch, dataset, dataset_sink_mode=True, **options)
        return self._seen


@pytest.fixture
def device(monkeypatch, tmp_path, epochs):
    monkeypatch.setenv("MS_INDEPENDENT_DATASET", "False")  # MindSpore 2.7 has it on, and it is slow to stop.
    device = Device(monkeypatch, tmp_path / "sent")
    yield device
    for queue in device.queues:  # MindSpore deadlocks if a pipeline's own thread collects it as garbage.
        if hasattr(queue, "_to_device"):
            queue.release()


def mapped(dataset):
    return dataset.map(lambda image: image, "image")


def zipped(dataset):
    return ds.zip((ds.NumpySlicesDataset(list(range(6)), ["n"]), dataset))


def rows(dataset):
    return [row for batch in dataset for row in batch[-1].asnumpy().tolist()]


@pytest.fixture(params=[lambda dataset: dataset, mapped, zipped], ids=["plain", "mapped", "zipped"])
def make(request, config):
    return lambda **place: request.param(segrecord.create_dataset(config, "train", **place))


def test_it_starts_at_initial_epoch_and_goes_on_from_there(device, make, epochs):
    dataset = make()
    assert device.train(6, dataset, initial_epoch=4) == epochs[4] + epochs[5]
    assert device.train(1, dataset) == epochs[6]
    assert (device.loops, device.limits) == ([6], [12, 6])
    assert rows(dataset) == epochs[7]


def test_a_resume_in_two_calls_tells_the_device_the_steps_of_each(device, make, epochs):
    dataset = make(epoch=2, consumed=8)
    assert device.train(3, dataset, initial_epoch=2) == epochs[2][8:]
    assert device.train(5, dataset, initial_epoch=3) == epochs[3] + epochs[4]
    assert (device.loops, device.limits) == ([2, 6], [2, 12])


def test_a_resume_in_one_call_is_refused(device, config):
    by_steps = segrecord.create_dataset(config)
    by_steps.set_init_step(2 * 6 + 4)
    for dataset, last in ((segrecord.create_dataset(config, epoch=2, consumed=8), 4), (by_steps, 3)):
        with pytest.raises(UsageError, match=r"epoch=2, consumed=8\) in one call"):
            device.train(last, dataset, initial_epoch=2)


@pytest.mark.parametrize("sink_size", [2, 4, 8])
def test_initial_epoch_counts_stretches_of_sink_size(device, config, epochs, sink_size):
    unbroken = [row for epoch in epochs for row in epoch]
    dataset, rows_in_one = segrecord.create_dataset(config), 2 * sink_size
    for first, last in ((0, 2), (2, 4), (4, 5)):
        seen = device.train(last, dataset, sink_size=sink_size, initial_epoch=first)
        assert seen == unbroken[first * rows_in_one : last * rows_in_one]


def test_a_stated_place_holds_under_a_sink_size(device, config, epochs):
    dataset = segrecord.create_dataset(config)
    dataset.set_epoch(5)
    assert device.train(9, dataset, sink_size=4, initial_epoch=7) == epochs[5] + epochs[6][:4]
    dataset.set_init_step(8)
    assert device.train(4, dataset, sink_size=4, initial_epoch=2) == epochs[1][4:] + epochs[2][:8]
    dataset.set_init_step(8)
    with pytest.raises(UsageError, match="Make the two agree"):
        device.train(4, dataset, sink_size=4, initial_epoch=3)
    assert device.train(3, dataset, sink_size=4, initial_epoch=2) == epochs[1][4:]


def test_a_callback_may_name_the_device_s_epoch_and_no_other(device, config, epochs):
    dataset = segrecord.create_dataset(config)

    def setting(epoch_of):
        begin = lambda context: dataset.set_epoch(epoch_of(context.original_args().cur_epoch_num))  # noqa: E731
        return mindspore.train.LambdaCallback(on_train_epoch_begin=begin)

    assert device.train(2, dataset, callbacks=setting(lambda number: number + 2)) == epochs[3] + epochs[4]
    assert rows(dataset) == epochs[5]
    with pytest.raises(UsageError, match=r"cannot follow set_epoch\(0\)"):
        device.train(2, dataset, callbacks=setting(lambda number: 0))


def test_model_build_starts_where_the_dataset_is(device, make, epochs):
    dataset = make(epoch=3)
    device.model.build(dataset, epoch=5)
    assert device.train(5, dataset, initial_epoch=3) == epochs[3] + epochs[4]
    assert device.train(5, dataset, initial_epoch=4) == epochs[4]
    assert rows(dataset) == epochs[5]


def test_model_build_at_another_epoch_is_refused(device, make):
    dataset = make()
    device.model.build(dataset, epoch=5)
    with pytest.raises(UsageError, match=r"set_epoch .* before Model\.build"):
        device.train(5, dataset, initial_epoch=3)


def test_model_build_without_sinking_is_no_look(device, config, epochs):
    dataset = segrecord.create_dataset(config)
    next(iter(dataset))
    device.model.train_network.compile = lambda *columns: None
    device.model.build(dataset, sink_mode=False)
    assert rows(dataset) == epochs[0]


def test_a_sender_moves_the_dataset_by_its_epochs_and_an_endless_one_leaves_it_unknown(
    device, config, epochs
):
    dataset = segrecord.create_dataset(config)
    queue = dataset.device_que()
    queue.send(2)
    with pytest.raises(UsageError, match="fault recovery"):
        queue._reset(7, 6)
    queue.release()
    assert rows(dataset) == epochs[2]
    queue.send()
    queue.stop_send()
    queue.release()
    with pytest.raises(UsageError, match=r"Call dataset\.set_epoch first"):
        rows(dataset)
    dataset.set_epoch(6)
    assert rows(dataset) == epochs[6]


@pytest.mark.parametrize("sinks", [False, True])
def test_model_s_fault_recovery_is_refused(config, sinks):
    with pytest.raises(UsageError, match="fault recovery"):
        model_module._calc_cb_initial_step(2, 3, 5, segrecord.create_dataset(config), dataset_sink_mode=sinks)


def test_a_drop_in_gets_its_epochs(device, tmp_path):
    pairs = {f"{n}.png": (Image.new("RGB", (8, 8), (n, n, n)), Image.new("L", (8, 8), n)) for n in range(6)}
    file = write_modelzoo(write_pairs(tmp_path / "pairs", pairs))
    source = SegDataset([0, 0, 0], [1, 1, 1], str(file), batch_size=2, crop_size=8)
    unsunk = source.get_dataset(5).create_tuple_iterator(num_epochs=1, output_numpy=True)
    unbroken = [int(label.min()) for _, labels in unsunk for label in labels]
    assert unbroken[:12] != unbroken[18:]
    assert device.train(2, source.get_dataset(1)) == unbroken[:12]
    assert device.train(5, source.get_dataset(1), initial_epoch=3) == unbroken[18:]


def test_a_pipeline_in_another_process(device, config, epochs, monkeypatch):
    monkeypatch.setenv("MS_INDEPENDENT_DATASET", "True")
    dataset = segrecord.create_dataset(config)
    assert [device.train(2, dataset), device.train(1, dataset)] == [epochs[0] + epochs[1], epochs[2]]
    assert [rows(dataset), rows(dataset)] == epochs[3:5]
