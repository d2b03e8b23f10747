"""Where several sets hold one image, the labels of the last one count."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from segrecord.core.errors import ConfigError
from segrecord.store.records import Records, videos
from segrecord.views import identity
from segrecord.views.statistics import labelled_rows


def superseded(sets: Sequence[Records], wanted: Sequence[np.ndarray], config_file: str) -> list[np.ndarray]:
    """For each row of each set, whether a later set has labels for its image. Only `wanted` rows count.

    Copies of an image within one set all stay, as do Roboflow's augmented copies, which are other images.
    A video gives way only to later sets that hold all its frames.
    """
    tables = [table[:, identity.SAME_IMAGE] for table in identity.comparable_marks(sets)]
    results, later, later_videos = [], identity.distinct([]), set[str]()
    for records, table, own in reversed(list(zip(sets, tables, wanted))):
        replaced, labelled = identity.having(table, later) & own, labelled_rows(records) & own
        for name, rows in videos(records).items():
            if not replaced[rows].all():
                if replaced[rows].any() and name in later_videos:
                    raise ConfigError(
                        f"a later set in records holds {replaced[rows].sum():,} of the {len(rows):,} "
                        f"frames of the video '{name}' in {records.name}, which is corrected only whole",
                        "Leave out one of the two with the key exclude.",
                        file=config_file,
                    )
                replaced[rows] = False
            if labelled[rows].any():
                labelled[rows] = True
                later_videos.add(name)
        later = identity.distinct([later, table[labelled]])
        results.append(replaced)
    return results[::-1]
