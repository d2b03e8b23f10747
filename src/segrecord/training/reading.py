"""One rank's batches, read through the MindSpore dataset."""

from __future__ import annotations

from collections.abc import Generator, Iterable

from segrecord.config import Config
from segrecord.pipeline.columns import Batch
from segrecord.pipeline.dataset import create_dataset
from segrecord.pipeline.recipe import Mode
from segrecord.training.cluster import Cluster


def read_batches(
    config: Config, mode: Mode, cluster: Cluster, spans: Iterable[tuple[int, int, int]] = ((0, 0, 1),)
) -> Generator[Batch, None, None]:
    """The batches of each span in turn. A span is (first epoch, consumed, number of epochs)."""
    for epoch, consumed, epochs in spans:
        dataset = create_dataset(config, mode, cluster.rank, cluster.size, epoch, consumed)
        iterator = dataset.create_dict_iterator(num_epochs=epochs, output_numpy=True)
        try:
            for _ in range(epochs):
                yield from iterator
        finally:
            iterator.stop()
