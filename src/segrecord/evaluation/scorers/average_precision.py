"""COCO's average precision: matching the detections of one class in one image, and summing up a class.

Images are matched one at a time, so that ranks share the work and no masks are kept. The tests hold the
result to pycocotools and to LVIS's evaluator.
"""

from __future__ import annotations

import numpy as np

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_EPSILON = np.spacing(1)  # as in pycocotools, so that scores equal its own to the last digit


def match(ious: np.ndarray, crowd: np.ndarray) -> tuple[list[int], list[int]]:
    """For each detection, the thresholds at which it finds an object, and those for a crowd, as bits.

    `ious` is [detections, objects], with the detections from the highest score down. Each takes the free
    object that it fits best. A crowd is the last resort, and takes any number of detections.
    """
    hits, in_crowd = [], []
    taken = [0] * len(crowd)
    for row in ious:
        reached = (1 << np.searchsorted(THRESHOLDS, row, side="right")) - 1
        candidates = np.flatnonzero((reached > 0) & ~crowd)
        found = 0
        for index in candidates[np.argsort(row[candidates], kind="stable")[::-1]].tolist():
            gained = int(reached[index]) & ~taken[index] & ~found
            taken[index] |= gained
            found |= gained
        hits.append(found)
        in_crowd.append(int(reached[crowd].max(initial=0)) & ~found)
    return hits, in_crowd


def precisions(scores: np.ndarray, hits: np.ndarray, ignored: np.ndarray, objects: int) -> np.ndarray:
    """One class's precision at each threshold and recall. `hits` and `ignored` hold each detection's bits."""
    order = np.argsort(-scores, kind="stable")
    result = np.zeros((len(THRESHOLDS), len(_RECALLS)))
    for bit in range(len(THRESHOLDS)):
        counted = order[ignored[order] >> bit & 1 == 0]
        found = np.cumsum(hits[counted] >> bit & 1)
        precision = np.append(found / (np.arange(1, len(found) + 1) + _EPSILON), 0)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        result[bit] = envelope[np.searchsorted(found / objects, _RECALLS)]
    return result
