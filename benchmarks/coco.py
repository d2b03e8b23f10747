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
    dense = partial(ours, "output.masks=dense", "--dataset")
    results = in_turns({"The original": partial(original, "--copy"), "segrecord": partial(dense, "--copy")})
    baseline = results["The original"]["rate"]
    rows = ([name, each["rate"], each["rate"] / baseline, each["peak_mb"]] for name, each in results.items())
    table(["Dense masks, every byte copied", "samples/s", "× the original", "peak MB"], *rows)
    results = in_turns(
        {
            "JPEG decoding alone": partial(decode, COCO128),
            "floor": partial(decode, COCO128, 3 * 768 * 1280 * 2),
            "roi": partial(ours, "output.masks=roi"),
            "roi, create_dataset": partial(ours, "output.masks=roi", "--dataset"),
            "roi, create_dataset, copied": partial(ours, "output.masks=roi", "--dataset", "--copy"),
            "roi, cache_mb": partial(ours, "output.masks=roi", "cache_mb=200"),
            "roi, plain engine": partial(ours, "output.masks=roi", "engine=plain"),
        }
    )
    floor = results["floor"]["rate"]
    rows = (
        [name, each["rate"], f"{each['rate'] / floor:.0%}", each["peak_mb"]] for name, each in results.items()
    )
    table(["Reading", "samples/s", "share of the floor", "peak MB"], *rows)
    show_stages(COCO_CONFIG, folder / "ours")


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        reading(scratch)
