"""One reader's rate, in a process of its own. Prints JSON.

reading.py ours CONFIG [key=value ...] [--copy] [--seconds=N]
reading.py original RECORDS [--copy]
reading.py decode FOLDER      the JPEG files there, from memory, on a thread for each core
"""

from __future__ import annotations

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness import SECONDS, SHARED, Figures, endless, rate


def ours(config: str, *settings: str) -> Any:
    import segrecord

    return segrecord.create_dataset(segrecord.load_config(config, settings), "train")


def original(records: str) -> Any:
    sys.path.insert(0, str(SHARED / "tools"))
    import original as tool

    workers = len(os.sched_getaffinity(0))
    return tool.load().create_maskrcnn_dataset(
        f"{records}/maskrcnn.mindrecord0", num_parallel_workers=workers
    )


def drain(dataset: Any, copy: bool, seconds: float) -> Figures:
    """Through the tensor iterator, as a training loop would. `copy` reads every byte, as a transfer does."""
    targets: list[np.ndarray] = []

    def consume(batch: list[Any]) -> int:
        if copy and not targets:
            targets.extend(np.ones_like(column.asnumpy()) for column in batch)
        for target, column in zip(targets, batch):
            np.copyto(target, column.asnumpy())
        return int(batch[0].shape[0])

    counts = map(consume, endless(dataset.create_tuple_iterator(num_epochs=-1)))
    return {"rate": rate(counts, seconds), "last_mb": psutil.Process().memory_info().rss / 1e6}


def decode(folder: str) -> Figures:
    import simplejpeg

    files = [file.read_bytes() for file in sorted(Path(folder).rglob("*.jpg"))[:512]]
    threads, start = len(os.sched_getaffinity(0)), time.perf_counter()

    def work(_: int) -> int:
        count = 0
        while time.perf_counter() - start < SECONDS:
            simplejpeg.decode_jpeg(files[count % len(files)])
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        return {"rate": sum(pool.map(work, range(threads))) / (time.perf_counter() - start)}


if __name__ == "__main__":
    reader, *arguments = (each for each in sys.argv[1:] if not each.startswith("--"))
    if reader == "decode":
        print(json.dumps(decode(*arguments)))
    else:
        duration = next((float(each[10:]) for each in sys.argv if each.startswith("--seconds=")), SECONDS)
        source = {"ours": ours, "original": original}[reader](*arguments)
        print(json.dumps(drain(source, "--copy" in sys.argv, duration)))
