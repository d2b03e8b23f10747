"""A loader as a MindSpore dataset.

MindSpore copies a dataset for each iterator, and reads ahead of the iterator's user, even into later epochs.
So the position in the run is kept in the loader, which all copies share, and the iterator moves it:

- `SharedLoader` is the loader, as a dataset, its copies and the datasets derived from it all see it.
- `EpochSource` feeds one iterator with the batches of one epoch after another.
- `LoaderIteratorMixin` moves the loader on when the iterator's user has had a whole pass.
- `LoaderDatasetMixin` gives those iterators, and `set_epoch`, to a dataset and to all that derive from it.
"""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore.dataset as ds
import numpy as np

from segrecord.config import Config
from segrecord.core.errors import UsageError
from segrecord.pipeline import ranks
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.recipe import Mode

_log = logging.getLogger("segrecord")

_QUEUED_BATCHES = 2  # MindSpore's own queue holds 16, which with dense masks is most of a gigabyte


def create_dataset(
    config: Config,
    mode: Mode = "train",
    rank: int | None = None,
    world_size: int | None = None,
    epoch: int = 0,
    consumed: int = 0,
) -> ds.Dataset:
    """One rank's batches for training or evaluation.

    `rank` and `world_size` default to the launcher's. The first pass is the rest of `epoch`, of which all
    ranks together have used `consumed` samples. A pass that runs to its end moves on to the next epoch.
    """
    return LoaderDataset(Loader(config, mode, *ranks.resolve(rank, world_size), epoch, consumed))


class SharedLoader:
    """What a dataset shares with its copies and with the datasets that are made from it."""

    def __init__(self, loader: Loader, adapt: Callable[[Batch], Batch | None], steps: int | None) -> None:
        self.loader, self.adapt, self._steps = loader, adapt, steps
        self.by_init_step: tuple[int, int] | None = None  # where `set_init_step` put the loader
        self.jumps = 0  # how often the user has moved the loader
        self.watched = False  # An iterator is being made that will move the loader itself.

    def __deepcopy__(self, memo: dict[int, Any]) -> SharedLoader:
        return self

    def steps(self, consumed: int) -> int:
        return self.loader.sampler.steps(consumed) if self._steps is None else self._steps

    def size(self) -> int:
        """The steps of the next pass. After `set_init_step`, MindSpore expects those of a whole epoch."""
        loader = self.loader
        return self.steps(0 if (loader.epoch, loader.consumed) == self.by_init_step else loader.consumed)

    def finish(self, epoch: int) -> None:
        """Note that a pass over this epoch has run to its end."""
        self.loader.seek(max(epoch + 1, self.loader.epoch))


class EpochSource:
    """The source of one iterator. MindSpore calls `__iter__` once for each pass."""

    def __init__(self, shared: SharedLoader, moves_loader: bool) -> None:
        self._shared, self._moves_loader = shared, moves_loader
        self._next = shared.loader.epoch, shared.loader.consumed

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        shared, (epoch, consumed) = self._shared, self._next
        self._next = epoch + 1, 0
        adapted = map(shared.adapt, shared.loader.batches(epoch, consumed))
        for step, batch in enumerate(filter(None, adapted), 1):
            if self._moves_loader and step == shared.steps(consumed):
                shared.finish(epoch)
            yield tuple(batch.values())


class LoaderIteratorMixin:
    """Mixed into MindSpore's iterator, to move the loader on when the user has had a whole pass."""

    def watch(self, shared: SharedLoader, epochs: int, same_steps: bool) -> None:
        self._shared, self._epochs, self._same_steps = shared, epochs, same_steps
        self._epoch, self._consumed, self._jumps = shared.loader.epoch, shared.loader.consumed, shared.jumps
        self._taken = 0

    def __next__(self) -> Any:
        shared = self._shared
        if not self._taken and self._jumps != shared.jumps and self._epoch != shared.loader.epoch:
            raise UsageError(
                f"this iterator has read ahead into epoch {self._epoch}, and cannot follow the dataset to "
                f"epoch {shared.loader.epoch}",
                "Make a new iterator after set_epoch.",
            )
        behind = self._epochs and self._epoch < shared.loader.epoch
        if not self._taken and behind and shared.loader.mode == "train":
            _log.warning(
                "this iterator repeats epoch %d, which another iterator of the dataset has finished. Make a "
                "new iterator to go on with epoch %d.",
                self._epoch,
                shared.loader.epoch,
            )
        try:
            batch = super().__next__()  # type: ignore[misc]
        except StopIteration:
            self._finish()
            self._epoch, self._consumed, self._taken = self._epoch + self._epochs, 0, 0
            raise
        self._taken += 1
        if self._same_steps and self._taken == shared.steps(self._consumed):
            self._finish()
        return batch

    def _finish(self) -> None:
        if self._epochs and self._taken and self._jumps == self._shared.jumps:
            self._shared.finish(self._epoch + self._epochs - 1)


def _deriving(name: str, same_steps: bool = False) -> Callable[..., Any]:
    """A method of MindSpore's that makes a dataset from this one, which then keeps the same rules."""

    @functools.wraps(getattr(ds.Dataset, name))
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        made = _mix(LoaderDatasetMixin, getattr(super(LoaderDatasetMixin, self), name)(*arguments, **options))
        made._shared, made._epochs = self._shared, self._epochs
        made._same_steps = self._same_steps and same_steps
        if name == "repeat" and made.count > 0:
            made._epochs *= made.count
        elif name == "take" and 0 <= made.count < self.get_dataset_size():
            made._epochs = 0  # A look at a few batches does not move the loader.
        return made

    return method


class LoaderDatasetMixin:
    """Mixed into a dataset whose batches come from a loader."""

    _shared: SharedLoader
    _epochs = 1  # of the loader, in one pass
    _same_steps = True  # Each batch of the loader is one step.
    _sized_at: int | None = None

    map, project, rename = (_deriving(name, True) for name in ("map", "project", "rename"))
    batch, filter, repeat, shuffle, skip, take = (
        _deriving(name) for name in ("batch", "filter", "repeat", "shuffle", "skip", "take")
    )

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A dataset that was resumed within this epoch keeps its place."""
        self._shared.jumps += epoch != self._shared.loader.epoch
        self._shared.loader.set_epoch(epoch)

    def set_init_step(self, init_step: int) -> None:
        """Go on after this many steps from the start of epoch 0. No earlier row is read."""
        if not self._same_steps:
            raise UsageError(
                "set_init_step cannot tell which samples this dataset's steps hold",
                "Call it on the result of create_dataset, before batch, filter, repeat, shuffle, skip or "
                "take.",
            )
        shared = self._shared
        epoch, step = divmod(init_step, shared.steps(0))
        shared.by_init_step = epoch, step * shared.loader.sampler.stride
        shared.loader.seek(*shared.by_init_step)
        shared.jumps += 1

    def get_batch_size(self) -> int:
        return self._shared.loader.config.batch_size * super().get_batch_size()  # type: ignore[misc]

    def get_dataset_size(self) -> int:
        if self._sized_at != self._shared.size():  # MindSpore would keep the size of a resumed epoch.
            self._sized_at, self.dataset_size = self._shared.size(), None
        return self._sized_at if self._same_steps else super().get_dataset_size()  # type: ignore[misc]

    def split(self, sizes: Any, randomize: bool = True) -> Any:
        if randomize or self._shared.loader.sampler.order.varies:
            raise UsageError(
                "split would put the same samples in several parts, unless the order is fixed and randomize "
                "is False",
                "Set the config's key 'holdout' to evaluate on a share of the training split.",
            )
        parts = super().split(sizes, False)  # type: ignore[misc]
        for part in parts:  # A pass over a part is no mere look, so the next one is augmented anew.
            part._epochs = self._epochs
        return parts

    def create_tuple_iterator(self, *arguments: Any, **options: Any) -> Any:
        return self._watched(super().create_tuple_iterator, arguments, options)  # type: ignore[misc]

    def create_dict_iterator(self, *arguments: Any, **options: Any) -> Any:
        return self._watched(super().create_dict_iterator, arguments, options)  # type: ignore[misc]

    def _watched(self, create: Callable[..., Any], arguments: Any, options: Any) -> Any:
        self._shared.watched = True
        try:
            iterator = _mix(LoaderIteratorMixin, create(*arguments, **options))
        finally:
            self._shared.watched = False
        iterator.watch(self._shared, self._epochs, self._same_steps)
        return iterator


def _mix(mixin: type, instance: Any) -> Any:
    """Give an object that MindSpore made the methods of `mixin` too."""
    base: type = type(instance)
    instance.__class__ = _mixed_class(mixin, base)
    return instance


@functools.cache
def _mixed_class(mixin: type, base: type) -> type:
    return type(base.__name__, (mixin, base), {})


class LoaderDataset(LoaderDatasetMixin, ds.GeneratorDataset):
    """Whole batches, which MindSpore takes without a copy.

    A drop-in gives `adapt`, which turns a batch into its own `columns`. It may return None to leave a batch
    out, and `steps` then says how many are left in an epoch.
    """

    def __init__(
        self,
        loader: Loader,
        columns: Sequence[str] | None = None,
        adapt: Callable[[Batch], Batch | None] = lambda batch: batch,
        steps: int | None = None,
    ) -> None:
        self._shared = SharedLoader(loader, adapt, steps)
        names = list(columns or loader.spec.columns)
        super().__init__(EpochSource(self._shared, False), names, shuffle=False, python_multiprocessing=False)

    def pre_parse(self, getter_mode: bool) -> None:
        """MindSpore calls this on a copy: for each new iterator, and to get shapes and sizes."""
        super().pre_parse(getter_mode)
        shared = self._shared
        if not getter_mode and shared.loader.mode == "train":
            _follow_model_train(shared)
        # Data sinking and zipped datasets have no iterator of ours, so there the source moves the loader.
        self.source = EpochSource(shared, not getter_mode and not shared.watched)
        # MindSpore holds every pass to the length that it is told, and a resumed pass is a short one.
        self.source_len = shared.size() if getter_mode or not shared.loader.consumed else -1

    def parse(self, children: Any = None) -> Any:
        """MindSpore sizes the queue here."""
        usual = ds.config.get_prefetch_size()
        ds.config.set_prefetch_size(min(usual, _QUEUED_BATCHES))
        try:
            return super().parse(children)
        finally:
            ds.config.set_prefetch_size(usual)


def _follow_model_train(shared: SharedLoader) -> None:
    """If `Model.train` is making the iterator, start at its `initial_epoch`.

    MindSpore does not pass that argument to the dataset, so it is read from the call stack.
    """
    call, loader = _model_call(), shared.loader
    if call is None:
        return
    first, sinking = call["initial_epoch"], call["dataset_sink_mode"] and not shared.watched
    if first and (loader.epoch, loader.consumed) == (0, 0) and not (sinking and call["sink_size"] > 0):
        loader.seek(first)
    elif first and first != loader.epoch and not shared.by_init_step:
        _log.warning(
            "Model.train starts at initial_epoch=%d, but the dataset goes on at its own epoch %d. If that is "
            "not meant, call dataset.set_epoch first.",
            first,
            loader.epoch,
        )
    if loader.consumed and sinking and (loader.epoch, loader.consumed) == shared.by_init_step:
        raise UsageError(
            "data sinking cannot start within an epoch after set_init_step",
            "Train the rest of that epoch from create_dataset(..., epoch=..., consumed=...), and then call "
            "Model.train again.",
        )
    if loader.consumed and call["epoch"] - first > 1:
        _log.warning(
            "the dataset resumes within epoch %d, and Model.train counts %d steps for every epoch, so its "
            "callbacks and data sinking will miscount. Train that epoch, and then call Model.train again.",
            loader.epoch,
            shared.size(),
        )


def _model_call() -> dict[str, Any] | None:
    """The arguments of the `Model.train` or `Model.fit` that this thread is in."""
    frame = inspect.currentframe()
    while frame is not None:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("mindspore.train.model", "_train"):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None
