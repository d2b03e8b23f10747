"""What counts as one sample: a row, or a clip of a video's rows."""

from __future__ import annotations

import numpy as np

from segrecord.config.experiment import ClipOptions, TrainOptions
from segrecord.pipeline.order import repeat_factors
from segrecord.store.records import Records

FILLER = -1


def training_samples(records: Records, clip: ClipOptions) -> np.ndarray:
    """int32 [samples, frames] of rows. A clip starts at every frame that leaves room for it.

    A short video has its stride lowered until it fits; if it is still too short, filler ends its one clip.
    """
    if not records.videos:
        return _single_rows(records)
    clips = []
    for rows in records.videos.values():
        stride = max(min(clip.stride, (len(rows) - 1) // max(clip.frames - 1, 1)), 1)
        starts = np.arange(rows.start, max(rows.stop - (clip.frames - 1) * stride, rows.start + 1))
        clips.append(_clips(starts, np.arange(clip.frames) * stride, rows.stop))
    return np.concatenate(clips)


def evaluation_samples(records: Records, clip: ClipOptions) -> np.ndarray:
    """As `training_samples`, with every row once and in order: clips neither skip frames nor overlap."""
    if not records.videos:
        return _single_rows(records)
    steps = np.arange(clip.frames)
    return np.concatenate(
        [_clips(np.array(rows[:: clip.frames]), steps, rows.stop) for rows in records.videos.values()]
    )


def repeats(records: Records, samples: np.ndarray, options: TrainOptions) -> np.ndarray:
    """How often each sample occurs in a training epoch. A clip is empty if all its frames are."""
    factors = np.ones(len(samples))
    if not (options.skip_empty or options.repeat_threshold):
        return factors
    present = records.present()
    per_row = repeat_factors(present, options.repeat_threshold)
    if options.skip_empty:
        per_row *= [bool(labels) for labels in present]
    return np.append(per_row, 0.0)[samples].max(axis=1)  # Filler indexes the appended zero.


def _single_rows(records: Records) -> np.ndarray:
    return np.arange(len(records), dtype=np.int32)[:, None]


def _clips(starts: np.ndarray, steps: np.ndarray, end: int) -> np.ndarray:
    rows = starts[:, None] + steps
    return np.where(rows < end, rows, FILLER).astype(np.int32)
