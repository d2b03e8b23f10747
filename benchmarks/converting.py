"""Converting COCO, beside ModelZoo's script."""

from __future__ import annotations

import os
import shutil
from functools import partial
from pathlib import Path

from harness import (
    ORIGINAL,
    Figures,
    convert,
    in_turns,
    repeated_coco,
    run,
    size_of,
    table,
    workspace,
)


def converting(folder: Path) -> None:
    source = repeated_coco(folder, 20)
    images, out = size_of(source / "train2017"), folder / "out"
    contenders = {
        "original": partial(run, ORIGINAL, "convert", source, out),
        "segrecord": partial(convert, source, out),
    }
    os.sync()  # The copies of the images must not be written out during the first run.

    def measure(name: str) -> Figures:
        figures = contenders[name]()
        figures = {
            "rate": 2560 / figures["wall"],
            "peak_mb": figures["peak_mb"],
            "size": size_of(out) / images,
        }
        shutil.rmtree(out)
        os.sync()
        return figures

    results = in_turns({name: partial(measure, name) for name in contenders})
    table(
        ["Converting 2,560 images", "images/s", "× the original", "peak MB", "size ÷ images"],
        *(
            [name, each["rate"], each["rate"] / results["original"]["rate"], each["peak_mb"], each["size"]]
            for name, each in results.items()
        ),
    )


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        converting(scratch)
