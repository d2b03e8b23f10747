"""How fast a config's training pipeline runs on this machine, and where its time goes."""

from __future__ import annotations

import cProfile
import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from segrecord.config import Config
from segrecord.pipeline.batches import Batches
from segrecord.pipeline.dataset import create_dataset
from segrecord.pipeline.render.image import render_image
from segrecord.pipeline.render.label_maps import render_label_map
from segrecord.pipeline.render.objects import VisibleObjects
from segrecord.store import codecs
from segrecord.store.records import Records

_WARM_UP_BATCHES = 8


@dataclass(frozen=True)
class Measurement:
    """The keys of `bench --json`, which are public."""

    samples_per_second: float
    samples_per_second_copied: float  # with a consumer that copies every byte, as a transfer does
    decode_samples_per_second: float  # decoding whole images and nothing else
    peak_memory_mb: int
    batch_mb: float
    workers: int
    milliseconds: dict[str, float]  # of one sample on one thread, by stage


def measure(config: Config, seconds: float) -> Measurement:
    """Spends about `seconds` on each figure."""
    batches = Batches(config, "train")
    stream = _endless(config)
    plain = _rate(stream, config.batch_size, seconds, lambda batch: None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    copies = [np.ones(*column) for column in batches.layout.kinds.values()]

    def copy(batch: list[np.ndarray]) -> None:
        for target, column in zip(copies, batch):
            np.copyto(target, column)

    copied = _rate(stream, config.batch_size, seconds, copy)
    return Measurement(
        samples_per_second=round(plain, 1),
        samples_per_second_copied=round(copied, 1),
        decode_samples_per_second=round(_decode_rate(batches, config, seconds / 2), 1),
        peak_memory_mb=round(peak / 1e6),
        batch_mb=round(sum(target.nbytes for target in copies) / 1e6, 1),
        workers=batches.workers,
        milliseconds=_stages(batches, seconds / 2),
    )


def _endless(config: Config) -> Iterator[list[np.ndarray]]:
    dataset = create_dataset(config, "train", rank=0, world_size=1)
    iterator = dataset.create_tuple_iterator(num_epochs=-1, output_numpy=True)
    while True:
        yield from iterator


def _rate(stream: Iterator[Any], batch_size: int, seconds: float, consume: Callable[[Any], None]) -> float:
    for batch in itertools.islice(stream, _WARM_UP_BATCHES):
        consume(batch)
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds or not count:
        consume(next(stream))
        count += batch_size
    return count / elapsed


def _decode_rate(batches: Batches, config: Config, seconds: float) -> float:
    records = batches.records
    held = [records.record(row) for row in range(0, len(records), len(records) // 128 + 1)]
    start = time.perf_counter()

    def decode(first: int) -> int:
        count = 0
        while time.perf_counter() - start < seconds or not count:
            codecs.decode_image(held[(first + count) % len(held)])
            count += 1
        return count

    with ThreadPoolExecutor(batches.workers) as pool:
        images = sum(pool.map(decode, range(batches.workers)))
    return images / (config.clip.frames if records.videos else 1) / (time.perf_counter() - start)


def _stages(batches: Batches, seconds: float) -> dict[str, float]:
    order, size = batches.order.epoch(0), batches.sharding.batch_size
    start, count = time.perf_counter(), 0
    with cProfile.Profile() as profile:
        while time.perf_counter() - start < seconds or not count:
            batch = batches.layout.allocate()
            for slot in range(size):
                batches.render(order, count // len(order), count % len(order), batch, slot)
                count += 1
    total = time.perf_counter() - start
    spent = {entry.code: entry.totaltime for entry in profile.getstats()}

    def within(*functions: Callable[..., Any]) -> float:
        return sum(spent.get(function.__code__, 0.0) for function in functions)

    decoding = within(codecs.decode_reduced) or within(codecs.decode_image)
    stages = {
        "read": within(Records.record),
        "decode": decoding,
        "image": within(render_image) - decoding,
        "labels": within(VisibleObjects.__init__, VisibleObjects.paint, render_label_map),
    }
    stages["steps"] = total - sum(stages.values())
    return {name: round(1000 * part / count, 2) for name, part in stages.items()}
