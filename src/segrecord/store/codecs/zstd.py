"""zstd for many threads, which never yields more bytes than the caller expects."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np
import zstandard

# As little matching as zstd allows. In noise, matches cost more than they save, and decode more slowly.
_HUFFMAN = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=6, chain_log=6, search_log=1, min_match=7
)


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.quick = zstandard.ZstdCompressor(level=1)
        self.huffman = zstandard.ZstdCompressor(compression_params=_HUFFMAN)


_contexts = _Contexts()


def compress(array: np.ndarray, quickly: bool = False) -> bytes:
    return (_contexts.quick if quickly else _contexts.compressor).compress(np.ascontiguousarray(array).data)


def compress_noise(planes: Sequence[np.ndarray] | np.ndarray) -> bytes:
    """One frame for contiguous bytes that hardly repeat, with a code of its own for each plane."""
    stream = _contexts.huffman.compressobj(sum(plane.size for plane in planes))
    blocks = [
        stream.compress(plane.data) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for plane in planes
    ]
    return b"".join([*blocks, stream.flush()])


def size_of(frame: bytes | memoryview) -> int:
    """How many bytes a frame says that it holds. It is for frames that have passed a checksum."""
    return zstandard.frame_content_size(frame)


def decompress(data: bytes | memoryview, size: int) -> np.ndarray:
    """Exactly `size` bytes from one frame, read-only. Raises ValueError for anything else."""
    try:
        if zstandard.frame_content_size(data) != size:
            raise _wrong_size(size)
        return np.frombuffer(_contexts.decompressor.decompress(data), np.uint8)
    except zstandard.ZstdError as error:
        raise ValueError(f"a compressed block is damaged ({error})") from None


def decompress_into(frames: bytes | memoryview, out: np.ndarray) -> None:
    """Fill a flat uint8 array from frames that lie end to end. Raises ValueError if they hold too little."""
    if decompress_up_to(frames, out) != out.size:
        raise _wrong_size(out.size)


def decompress_up_to(frames: bytes | memoryview, out: np.ndarray) -> int:
    """The same for frames that may hold less. Returns how many bytes they have filled."""
    try:
        return _contexts.decompressor.stream_reader(frames, read_across_frames=True).readinto(out)
    except zstandard.ZstdError as error:
        raise ValueError(f"a compressed block is damaged ({error})") from None


def _wrong_size(size: int) -> ValueError:
    return ValueError(f"a compressed block does not hold the expected {size:,} bytes")
