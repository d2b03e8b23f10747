"""Following the arguments of MindSpore's `Model.train`."""

from __future__ import annotations

import inspect
import logging
from typing import Any

from segrecord.core.errors import UsageError
from segrecord.pipeline.dataset.passes import Shared

_log = logging.getLogger("segrecord")


def follow_model(shared: Shared) -> None:
    """If `Model.train` is making the iterator, start at its `initial_epoch`, which it tells no dataset."""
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
