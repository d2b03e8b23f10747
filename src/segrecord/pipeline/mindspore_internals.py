"""All that depends on MindSpore's internals. It was checked on MindSpore 2.7.0 and 2.10.0.

MindSpore tells a dataset neither who reads it nor at which epoch `Model.train` starts, so both are read from
the call stack. Each function checks the internals that it uses, and stops if they have changed. The sources
are `train/model.py`, `train/dataset_helper.py` and `dataset/engine/` under
https://github.com/mindspore-ai/mindspore/tree/master/mindspore/python/mindspore.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import mindspore
import mindspore.dataset as ds

from segrecord.core.errors import RunError

CHECKED_ON = "2.7.0", "2.10.0"

_MODEL, _HELPER = "mindspore.train.model", "mindspore.train.dataset_helper"
_CALLBACKS = "mindspore.train.callback._callback"
_DATASETS, _ITERATORS = "mindspore.dataset.engine.datasets", "mindspore.dataset.engine.iterators"
# What data sinking keeps on a dataset from one call of `Model.train` to the next, and the module that does.
_SINK_ATTRIBUTES = {
    "__transfer_dataset__": _HELPER,
    "__has_sent__": _HELPER,
    "__network_aux__": _HELPER,
    "__total_batch__": _MODEL,
    "_dataset_helper": _MODEL,
    "_warmup_epoch": _MODEL,
}


def changed(what: str) -> RunError:
    return RunError(
        f"MindSpore {mindspore.__version__} has changed {what}, so the dataset cannot tell which epoch to "
        f"give. segrecord was checked on MindSpore {' and '.join(CHECKED_ON)}",
        f"Install mindspore=={CHECKED_ON[-1]}, or loop over create_loader.",
    )


def _stack() -> Iterator[tuple[str, str, FrameType]]:
    """The module, function and frame of each call that this thread is in, from the innermost."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        yield frame.f_globals.get("__name__", ""), frame.f_code.co_name, frame


def _locals(frame: FrameType, *names: str) -> list[Any]:
    variables = frame.f_locals
    if not set(names) <= set(variables):
        raise changed(f"the variables of {frame.f_globals['__name__']}.{frame.f_code.co_name}")
    return [variables[name] for name in names]


class ModelCall(NamedTuple):
    """A call of `Model.train`, `Model.fit` or `Model.build`."""

    dataset: Any
    first: int  # its `initial_epoch`
    epochs: int  # from `first` on
    sinks: bool  # as the user asked; a CPU does not sink
    sink_size: int  # The dataset's size is in place of -1.
    progress: Any  # what its callbacks get; None in `Model.build`
    in_callback: bool

    @property
    def epochs_done(self) -> int:
        return self.progress.get("cur_epoch_num", self.first + 1) - self.first - 1

    def count_steps(self, steps: int) -> None:
        """Tell the callbacks how many steps an epoch has."""
        self.progress.batch_num = steps


def model_call() -> ModelCall | None:
    """The call that this thread is in, if any."""
    in_callback, below = False, ""
    for module, function, frame in _stack():
        in_callback |= module == _CALLBACKS
        if (module, function) == (_MODEL, "_train"):
            names = "train_dataset", "initial_epoch", "epoch", "dataset_sink_mode", "sink_size", "cb_params"
            dataset, first, last, sinks, sink_size, progress = _locals(frame, *names)
            sink_size = progress.get("batch_num") if sink_size == -1 else sink_size
            return ModelCall(dataset, first, last - first, sinks, sink_size, progress, in_callback)
        if (module, function) == (_MODEL, "build"):
            dataset, epochs, sinks, size = _locals(frame, "train_dataset", "epoch", "sink_mode", "sink_size")
            return ModelCall(dataset, 0, epochs, sinks, size, None, False)
        if module == _MODEL and function in ("train", "fit"):
            if below != "get_dataset_size":  # That is all that these two ask of the dataset themselves.
                raise changed("Model._train")
            return None
        below = function
    return None


def is_recovering() -> bool:
    """Whether fault recovery is calling. It gives `set_init_step` an epoch, or a step within an epoch."""
    return any((module, function) == (_MODEL, "_calc_cb_initial_step") for module, function, _ in _stack())


class Consumer(NamedTuple):
    """What will read a pipeline: an iterator, or the sender that feeds a device under data sinking."""

    reader: Any
    sinks: bool
    dataset: Any  # as the user holds it
    copy: Any  # MindSpore builds the pipeline from a copy.
    passes: int  # -1 if there is no end
    options: tuple[Any, ...] = ()  # an iterator's

    def limit(self, steps: int) -> None:
        """Have the sender stop after this many batches, so that none is left in the device's queue."""
        self.copy.__total_batch__ = steps


def consumer() -> Consumer | None:
    """Who asks for the pipeline that this thread is building. None if it is only to be measured or saved."""
    for module, function, frame in _stack():
        if (module, function) == (_DATASETS, "to_json"):
            return None
        if (module, function) != (_DATASETS, "create_ir_tree") or frame.f_back is None:
            continue
        (dataset, copy), caller = _locals(frame, "self", "dataset"), frame.f_back
        asking = caller.f_globals["__name__"], caller.f_code.co_name
        if asking == (_ITERATORS, "__init__"):
            iterator, passes, *options = _locals(caller, "self", "num_epochs", "output_numpy", "do_copy")
            return Consumer(iterator, False, dataset, copy, passes, tuple(options))
        if asking == (_DATASETS, "__init__"):  # of `_ToDevice`
            sender, passes = _locals(caller, "self", "num_epochs")
            _check_sink_attributes()
            return Consumer(sender, True, dataset.children[0], copy.children[0], passes)
        if asking in ((_DATASETS, "__init_size_getter"), (_DATASETS, "save")):
            return None
        break
    raise changed("how it builds a dataset's pipeline")


def restart(iterator: Any, dataset: Any, passes: int, options: tuple[Any, ...]) -> None:
    """Give an iterator a new pipeline, and drop what the old one has read ahead."""
    iterator.stop()
    importlib.import_module(_ITERATORS).Iterator.__init__(iterator, dataset, passes, *options)


@functools.cache
def _check_sink_attributes() -> None:
    for name, module in _SINK_ATTRIBUTES.items():
        if name not in inspect.getsource(importlib.import_module(module)):
            raise changed(f"a dataset's attribute {name}")


def forget_sinking(dataset: Any) -> None:
    """Have the next `Model.train` take the dataset for a new one, and so tell the device its steps again."""
    sender = vars(dataset).get("__transfer_dataset__")
    dataset.parent = [parent for parent in dataset.parent if parent() is not sender]
    for name in _SINK_ATTRIBUTES:
        vars(dataset).pop(name, None)


def forget_size(dataset: Any) -> None:
    dataset.dataset_size = None


def paths(dataset: Any) -> Iterator[list[Any]]:
    """For each source of a dataset, the operations from the dataset down to that source."""
    if not dataset.children:
        yield [dataset]
    for child in dataset.children:
        yield from ([dataset, *path] for path in paths(child))


def operation(dataset: Any) -> str:
    """The method that made a dataset, such as "map" or "repeat"."""
    return type(dataset).__name__.removesuffix("Dataset").lower()


def mix(mixin: type, instance: Any) -> Any:
    """Give an object that MindSpore made the methods of `mixin` too."""
    if not isinstance(instance, mixin):
        base: type = type(instance)
        instance.__class__ = _mixed_class(mixin, base)
    return instance


@functools.cache
def _mixed_class(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


def _no_source() -> Iterator[Any]:
    raise changed("Dataset.pre_parse")
    yield


class SourceDataset(ds.GeneratorDataset):
    """A `GeneratorDataset` that opens a new source for each pipeline, and queues only `queued` rows."""

    def __init__(self, columns: list[str], queued: int) -> None:
        super().__init__(_no_source, columns, shuffle=False, python_multiprocessing=False)
        self._queued = queued

    def open_source(self, consumer: Consumer | None) -> tuple[Any, int]:
        """An iterable, and the length that MindSpore holds each of its passes to, or -1."""
        raise NotImplementedError

    def pre_parse(self, getter_mode: bool) -> None:
        """MindSpore calls this on a copy: for each pipeline, and to get shapes and sizes."""
        super().pre_parse(getter_mode)
        self.source, self.source_len = self.open_source(None if getter_mode else consumer())

    def parse(self, children: Any = None) -> Any:
        """MindSpore sizes the queue here."""
        usual = ds.config.get_prefetch_size()
        ds.config.set_prefetch_size(min(usual, self._queued))
        try:
            return super().parse(children)
        finally:
            ds.config.set_prefetch_size(usual)


def plugin_errors() -> str:
    """What went wrong when MindSpore loaded its devices' plug-ins, or "" if it does not say.

    The only public form of this text is MindSpore's log. It only adds to a message, so it may be missing.
    """
    try:
        from mindspore._c_expression import MSContext

        return MSContext.get_instance().load_plugin_error()
    except (ImportError, AttributeError):
        return ""
