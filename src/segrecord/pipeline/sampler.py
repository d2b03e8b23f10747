"""Which rows each batch holds. A sample is one row, or a clip of a video's rows."""

from __future__ import annotations

import numpy as np

from segrecord.config import Config
from segrecord.config.experiment import ClipOptions, TrainOptions
from segrecord.core.errors import DataError, UsageError
from segrecord.pipeline.order import Order, repeat_factors
from segrecord.store.records import videos
from segrecord.views.view import View

FILLER = -1  # in place of a row, past the end of a video or of an evaluation


class Sampler:
    """An epoch is one global sequence of samples, and a position is a place in it.

    Each step takes the next `world_size × batch_size` positions, and rank r the r-th batch of them.
    """

    def __init__(self, view: View, config: Config, training: bool, rank: int, world_size: int) -> None:
        if not 0 <= rank < world_size:
            raise UsageError(f"rank {rank} is not one of {world_size} ranks. Ranks count from 0.")
        self.rank, self.world_size, self.batch_size = rank, world_size, config.batch_size
        self.stride = world_size * config.batch_size
        self._training = training
        records, video_rows = view.records, list(videos(view.images).values())
        if not video_rows:
            self.samples = np.arange(len(records), dtype=np.int32)[:, None]  # int32 [samples, frames] of rows
        else:
            self.samples = (_training_clips if training else _evaluation_clips)(video_rows, config.clip)
        repeats = _repeats(view, self.samples, config.train) if training else np.ones(len(self.samples))
        self._usable = np.flatnonzero(repeats)
        shares = view.repeats[self.samples[self._usable, 0]]
        self._shares = np.cumsum(shares) if shares.size and shares.min() != shares.max() else None
        self.order = Order(repeats, training and config.train.shuffle, config.seed)
        self.epoch_length = self.order.length
        if not self.steps():
            message = (
                f"{records.name} has {self.epoch_length:,} samples to train on, and one step needs "
                f"{self.stride:,} (batch_size {self.batch_size} on {world_size} devices). "
                "Lower batch_size, or use fewer devices."
            )
            if self.epoch_length < len(self.samples):
                message += " A repeat below 1 or train.skip_empty has left some out."
            raise DataError(message)

    def steps(self, consumed: int = 0) -> int:
        """How many batches each rank has in an epoch, from this position on. Only evaluation fills one up."""
        remaining = max(self.epoch_length - consumed, 0)
        return remaining // self.stride if self._training else -(-remaining // self.stride)

    def positions(self, step: int, consumed: int = 0) -> range:
        """This rank's positions, `step` steps after `consumed`. Those past the epoch's end are filler."""
        first = consumed + step * self.stride + self.rank * self.batch_size
        return range(first, first + self.batch_size)

    def rows(self, epoch: int, step: int, consumed: int = 0) -> np.ndarray:
        """int32 [batch, frames]: the rows at those positions."""
        positions = self.positions(step, consumed)
        real = self.samples[self.order.epoch(epoch)[positions.start : positions.stop]]
        return np.pad(real, ((0, self.batch_size - len(real)), (0, 0)), constant_values=FILLER)

    def draw(self, rng: np.random.Generator) -> list[int]:
        """The rows of a random sample, for a step that combines several."""
        if self._shares is None:
            drawn = rng.integers(len(self._usable))
        else:  # Records that the config repeats more are drawn more.
            drawn = np.searchsorted(self._shares[:-1], rng.random() * self._shares[-1], side="right")
        return self.samples[self._usable[drawn]].tolist()


def _training_clips(video_rows: list[range], clip: ClipOptions) -> np.ndarray:
    """A clip starts at every frame that leaves room for it.

    A short video has its stride lowered until it fits; if it is still too short, filler ends its one clip.
    """
    clips = []
    for rows in video_rows:
        stride = max(min(clip.stride, (len(rows) - 1) // max(clip.frames - 1, 1)), 1)
        starts = np.arange(rows.start, max(rows.stop - (clip.frames - 1) * stride, rows.start + 1))
        clips.append(_clips(starts, np.arange(clip.frames) * stride, rows.stop))
    return np.concatenate(clips)


def _evaluation_clips(video_rows: list[range], clip: ClipOptions) -> np.ndarray:
    """Every row once and in order: clips neither skip frames nor overlap."""
    steps = np.arange(clip.frames)
    return np.concatenate([_clips(np.array(rows[:: clip.frames]), steps, rows.stop) for rows in video_rows])


def _clips(starts: np.ndarray, steps: np.ndarray, end: int) -> np.ndarray:
    rows = starts[:, None] + steps
    return np.where(rows < end, rows, FILLER).astype(np.int32)


def _repeats(view: View, samples: np.ndarray, options: TrainOptions) -> np.ndarray:
    """How often each sample occurs in a training epoch. A clip is empty if all its frames are."""
    per_row = np.array(view.repeats, np.float64)
    if options.skip_empty or options.repeat_threshold:
        present = view.records.column("present")
        per_row *= repeat_factors(present, options.repeat_threshold)
        if options.skip_empty:
            per_row *= [bool(labels) for labels in present]
    return np.append(per_row, 0.0)[samples].max(axis=1)  # Filler indexes the appended zero.
