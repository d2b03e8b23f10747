"""zstd for many threads, which never yields more bytes than the caller expects."""

from __future__ import annotations

import threading

import numpy as np
import zstandard

_local = threading.local()


def compress(array: np.ndarray, level: int = 3) -> bytes:
    return zstandard.compress(np.ascontiguousarray(array).data, level)


def decompress(data: bytes | memoryview, size: int) -> np.ndarray:
    """Exactly `size` bytes, read-only. Raises ValueError for anything else."""
    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()
    try:
        if zstandard.frame_content_size(data) != size:
            raise ValueError(f"a compressed block does not hold the expected {size:,} bytes")
        return np.frombuffer(_local.decompressor.decompress(data), np.uint8)
    except zstandard.ZstdError as error:
        raise ValueError(f"a compressed block is damaged ({error})") from None
