"""A loader as a MindSpore dataset.

MindSpore copies a dataset for each iterator, and reads ahead of the iterator's user, even into later epochs.
So the place in the run is kept in the loader, which all copies share, and it is the iterator that moves it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore.dataset as ds

from segrecord.config import Config
from segrecord.pipeline import ranks
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.dataset.following import Following
from segrecord.pipeline.dataset.model_train import follow_model
from segrecord.pipeline.dataset.passes import Passes, Shared
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.recipe import Mode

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


class LoaderDataset(Following, ds.GeneratorDataset):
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
        self._shared = Shared(loader, adapt, steps)
        names = list(columns or loader.spec.columns)
        super().__init__(Passes(self._shared, False), names, shuffle=False, python_multiprocessing=False)

    def pre_parse(self, getter_mode: bool) -> None:
        """MindSpore calls this on a copy: for each new iterator, and to get shapes and sizes."""
        super().pre_parse(getter_mode)
        shared = self._shared
        if not getter_mode and shared.loader.mode == "train":
            follow_model(shared)
        # Data sinking and zipped datasets have no iterator of ours, so there the source moves the loader.
        self.source = Passes(shared, not getter_mode and not shared.watched)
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
