"""Converting and reading COCO, beside ModelZoo's script with its own settings."""

from __future__ import annotations

import os
import shutil
from functools import partial
from pathlib import Path

from harness import (
    COCO128,
    COCO_CONFIG,
    HERE,
    SECONDS,
    SHARED,
    Figures,
    convert,
    in_turns,
    read,
    repeated_coco,
    run,
    show_stages,
    size_of,
    table,
    workspace,
)

ORIGINAL = SHARED / "tools/original.py"


def reading(folder: Path) -> None:
    convert(COCO128, folder / "ours")
    run(ORIGINAL, "convert", COCO128, folder / "original")
    ours = partial(read, COCO_CONFIG, folder / "ours")
    original = partial(run, HERE / "reading.py", "original", folder / "original")
    results = in_turns(
        {
            "original": original,
            "dense": partial(ours, "output.masks=dense"),
            "packed": partial(ours, "output.masks=packed"),
            "roi": partial(ours, "output.masks=roi"),
            "roi, reduced_decode": partial(ours, "output.masks=roi", "output.reduced_decode=true"),
            "JPEG decoding alone": partial(run, HERE / "reading.py", "decode", COCO128),
            "original, copied": partial(original, "--copy"),
            "dense, copied": partial(ours, "output.masks=dense", "--copy"),
            "roi, copied": partial(ours, "output.masks=roi", "--copy"),
        }
    )
    rows = []
    for name, figures in results.items():
        baseline = results["original, copied" if "copied" in name else "original"]
        rows.append([name, figures["rate"], figures["rate"] / baseline["rate"], figures["peak_mb"]])
    table(["Reading", "samples/s", "× the original", "peak MB"], *rows)
    show_stages(COCO_CONFIG, folder / "ours")
    long = ours("output.masks=dense", "--seconds=40")
    table(
        ["Memory over epochs, dense", "epochs", "MB at the end", "peak MB"],
        *(
            [f"after {seconds:g} s", round(each["rate"] * seconds / 128), each["last_mb"], each["peak_mb"]]
            for seconds, each in ((SECONDS, results["dense"]), (40, long))
        ),
    )


def converting(folder: Path) -> None:
    source = repeated_coco(folder, 20)
    images, out = size_of(source / "train2017"), folder / "out"

    def measure(name: str) -> Figures:
        figures = convert(source, out) if name == "ours" else run(ORIGINAL, "convert", source, out)
        figures = {
            "rate": 2560 / figures["wall"],
            "peak_mb": figures["peak_mb"],
            "size": size_of(out) / images,
        }
        shutil.rmtree(out)
        os.sync()
        return figures

    results = in_turns({name: partial(measure, name) for name in ("original", "ours")})
    table(
        ["Converting 2,560 images", "images/s", "× the original", "peak MB", "size ÷ images"],
        *(
            [name, each["rate"], each["rate"] / results["original"]["rate"], each["peak_mb"], each["size"]]
            for name, each in results.items()
        ),
    )


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        reading(scratch)
        converting(scratch)
