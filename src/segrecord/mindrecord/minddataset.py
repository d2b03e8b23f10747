"""Reading rows from MindRecord files by number, through MindDataset."""

from __future__ import annotations

import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_FILES_PER_SHARD = 4


class OpenShards:
    """MindDataset handles, one per shard, opened on first use. Threads may share it; processes do not."""

    def __init__(self, columns: Sequence[str], shards: int) -> None:
        self._columns, self._shards = list(columns), shards
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenShards, (self._columns, self._shards)

    def read(self, shard: Path, index: int) -> dict[str, Any]:
        """One row: scalars as Python values, bytes as memoryviews, arrays as arrays."""
        if self._process != os.getpid():  # A handle opened before a fork returns wrong bytes.
            self._reset()
        with self._lock:
            values = self._handle(shard)[index]
        return {name: _plain(value) for name, value in zip(self._columns, values)}

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._handles: OrderedDict[Path, Any] = OrderedDict()

    def _handle(self, shard: Path) -> Any:
        if shard in self._handles:
            self._handles.move_to_end(shard)
            return self._handles[shard]
        from mindspore.dataset import MindDataset

        if len(self._handles) >= _capacity(self._shards):
            self._handles.popitem(last=False)
        handle = MindDataset([str(shard)], columns_list=self._columns, shuffle=False, num_parallel_workers=1)
        return self._handles.setdefault(shard, handle)


def _plain(value: np.ndarray) -> Any:
    if value.dtype.kind == "S":  # `.item()` would strip trailing zeros.
        return value.reshape(-1).view(np.uint8).data
    return value if value.ndim else value.item()


def _capacity(shards: int) -> int:
    """How many shards may be open at once, in half of the process's files. Asks for more if need be."""
    wanted = 2 * _FILES_PER_SHARD * shards
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        soft = wanted if hard < 0 else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return shards if soft < 0 else max(soft // (2 * _FILES_PER_SHARD), 1)
