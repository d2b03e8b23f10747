"""Shows that the built-in models learn from the pipeline. Each figure is one command, and prints JSON.

maskrcnn   the demo's Mask R-CNN, from scratch, on held-out images   mask AP50 >= 0.7 within 10 minutes
enet       the demo's ENet, from scratch, on held-out images         mIoU >= 0.7 within 5 minutes
overfit    the small Mask R-CNN on 8 real COCO images                  mask AP50 >= 0.5 on the same images
resnet50   config/maskrcnn_coco.yaml at full size, for three steps     finite losses
"""

from __future__ import annotations

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import COCO128, COCO_CONFIG

_SIZE = "{width: 192, height: 160}"
_STEPS = f"[rescale: {_SIZE}, pad: {_SIZE}]"
_OVERFIT = (
    *(f"train.steps={_STEPS}", f"eval.steps={_STEPS}", "eval.split=train", "batch_size=4"),
    *("output.max_instances=16", "model.proposals=128", "model.rois=64", "training.epochs=200"),
)


def segrecord(*arguments: object) -> str:
    command = [sys.executable, "-m", "segrecord", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def learn(config: Path, settings: list[str], score: bool = True) -> dict[str, Any]:
    """Train, then evaluate. The times are of whole processes, with start-up and compilation."""
    flags = [f"--set={setting}" for setting in settings]
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    segrecord("train", config, *flags)
    scores = json.loads(segrecord("eval", config, "--json", *flags)) if score else {}
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    scores.pop("results", None)
    return {
        **scores,
        "seconds": round(time.perf_counter() - start),
        "cpu_seconds": round(sum(after[:2]) - sum(before[:2])),
        "peak_mb": after.ru_maxrss // 1000,
    }


def first_images(count: int, folder: Path, all_classes: bool) -> str:
    """Converts the first real images, and returns the setting that names their records."""
    document = json.loads((COCO128 / "annotations/instances_train2017.json").read_bytes())
    images = document["images"][:count]
    objects = [each for each in document["annotations"] if each["image_id"] in {im["id"] for im in images}]
    used = {each["category_id"] for each in objects}
    categories = [each for each in document["categories"] if all_classes or each["id"] in used]
    file = folder / "instances_train2017.json"
    file.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    segrecord("convert", file, folder / "real", "--images", COCO128 / "train2017")
    return f"records={folder / 'real'}"


def measure(figure: str, folder: Path, settings: list[str]) -> dict[str, Any]:
    if figure == "resnet50":
        own = [first_images(6, folder, True), f"training.folder={folder / 'run'}", "training.epochs=1"]
        result = learn(COCO_CONFIG, [*own, *settings], score=False)
        steps = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
        losses, times = ([step[key] for step in steps] for key in ("loss", "seconds"))
        return {**result, "losses": losses, "step_seconds": times, "met": all(map(math.isfinite, losses))}
    segrecord("demo", folder, "--no-train")
    if figure == "enet":
        result = learn(folder / "semantic/config.yaml", settings)
        return {**result, "met": result["miou"] >= 0.7 and result["seconds"] <= 300}
    if figure == "maskrcnn":
        result = learn(folder / "config.yaml", settings)
        return {**result, "met": result["mask_ap50"] >= 0.7 and result["seconds"] <= 600}
    result = learn(folder / "config.yaml", [first_images(8, folder, False), *_OVERFIT, *settings])
    return {**result, "met": result["mask_ap50"] >= 0.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=["maskrcnn", "enet", "overfit", "resnet50"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a config key")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = measure(args.figure, Path(folder), args.set)
    machine = {"cores": len(os.sched_getaffinity(0)), "load": round(os.getloadavg()[1], 1)}
    print(json.dumps({"figure": args.figure, **result, **machine}))
    sys.exit(not result["met"])


if __name__ == "__main__":
    main()
