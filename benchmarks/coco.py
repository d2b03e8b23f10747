"""Reading COCO, beside ModelZoo's script with its own settings."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from harness import (
    COCO128,
    COCO_CONFIG,
    HERE,
    ORIGINAL,
    convert,
    in_turns,
    read,
    run,
    show_stages,
    table,
    workspace,
)


def reading(folder: Path) -> None:
    convert(COCO128, folder / "ours")
    run(ORIGINAL, "convert", COCO128, folder / "original")
    ours, decode = partial(read, COCO_CONFIG, folder / "ours"), partial(run, HERE / "reading.py", "decode")
    original = partial(run, HERE / "reading.py", "original", folder / "original")
    results = in_turns(
        {
            "original": original,
            "JPEG decoding alone": partial(decode, COCO128),
            "floor": partial(decode, COCO128, 3 * 768 * 1280 * 2),
            "roi": partial(ours, "output.masks=roi"),
            "roi, create_dataset": partial(ours, "output.masks=roi", "--dataset"),
            "roi, cache_mb": partial(ours, "output.masks=roi", "cache_mb=200"),
            "roi, plain engine": partial(ours, "output.masks=roi", "engine=plain"),
            "dense, create_dataset": partial(ours, "output.masks=dense", "--dataset"),
            "original, copied": partial(original, "--copy"),
            "dense, create_dataset, copied": partial(ours, "output.masks=dense", "--dataset", "--copy"),
        }
    )
    rows = []
    for name, each in results.items():
        baseline = results["original, copied" if "copied" in name else "original"]["rate"]
        share = f"{each['rate'] / results['floor']['rate']:.0%}"
        rows.append([name, each["rate"], each["rate"] / baseline, share, each["peak_mb"]])
    table(["Reading", "samples/s", "× the original", "share of the floor", "peak MB"], *rows)
    show_stages(COCO_CONFIG, folder / "ours")


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        reading(scratch)
