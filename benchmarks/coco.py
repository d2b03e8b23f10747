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
    SHARED,
    Figures,
    convert,
    first_release,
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
    release = first_release(folder)
    convert(COCO128, folder / "released", prefix=release)
    ours, decode = partial(read, COCO_CONFIG, folder / "ours"), partial(run, HERE / "reading.py", "decode")
    released = partial(read, COCO_CONFIG, folder / "released", "--dataset", prefix=release)
    original = partial(run, HERE / "reading.py", "original", folder / "original")
    results = in_turns(
        {
            "original": original,
            "JPEG decoding alone": partial(decode, COCO128),
            "floor": partial(decode, COCO128, 3 * 768 * 1280 * 2),
            "roi": partial(ours, "output.masks=roi"),
            "roi, create_dataset": partial(ours, "output.masks=roi", "--dataset"),
            "roi, first release": partial(released, "output.masks=roi"),
            "roi, cache_mb": partial(ours, "output.masks=roi", "cache_mb=200"),
            "roi, plain engine": partial(ours, "output.masks=roi", "engine=plain"),
            "dense, create_dataset": partial(ours, "output.masks=dense", "--dataset"),
            "dense, first release": partial(released, "output.masks=dense"),
            "original, copied": partial(original, "--copy"),
            "dense, create_dataset, copied": partial(ours, "output.masks=dense", "--dataset", "--copy"),
            "dense, first release, copied": partial(released, "output.masks=dense", "--copy"),
        }
    )
    rows = []
    for name, each in results.items():
        baseline = results["original, copied" if "copied" in name else "original"]["rate"]
        share = f"{each['rate'] / results['floor']['rate']:.0%}"
        rows.append([name, each["rate"], each["rate"] / baseline, share, each["peak_mb"]])
    table(["Reading", "samples/s", "× the original", "share of the floor", "peak MB"], *rows)
    show_stages(COCO_CONFIG, folder / "ours")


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
