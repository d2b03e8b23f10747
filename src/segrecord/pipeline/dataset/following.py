"""The methods that keep a dataset, and those made from it, in step with their loader."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import mindspore.dataset as ds

from segrecord.core.errors import UsageError
from segrecord.pipeline.dataset.passes import Shared, Watching


def _deriving(name: str, same_steps: bool = False) -> Callable[..., Any]:
    """A method of MindSpore's that makes a dataset from this one, which then keeps the same rules."""

    @functools.wraps(getattr(ds.Dataset, name))
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        made = _mix(Following, getattr(super(Following, self), name)(*arguments, **options))
        made._shared, made._epochs = self._shared, self._epochs
        made._same_steps = self._same_steps and same_steps
        if name == "repeat" and made.count > 0:
            made._epochs *= made.count
        elif name == "take" and 0 <= made.count < self.get_dataset_size():
            made._epochs = 0  # It is a look at a few batches.
        return made

    return method


class Following:
    """Mixed into a dataset whose batches come from a loader."""

    _shared: Shared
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
            iterator = _mix(Watching, create(*arguments, **options))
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
