"""COCO's training pipeline, and crops of Cityscapes frames, beside the fastest general libraries.

They are not dependencies. Install torch, torchvision, albumentations, nvidia-dali-cuda120, pycocotools and
psutil in an environment of their own, and name its interpreter in PEERS_PYTHON.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import (
    COCO128,
    COCO_CONFIG,
    CORES,
    HERE,
    Figures,
    at_its_best,
    convert,
    in_turns,
    read,
    real_frames,
    run,
    table,
    workspace,
)


def compare(title: str, contenders: dict[str, Callable[[], Figures]]) -> None:
    """The first is the one that the others are held to."""
    results = in_turns(contenders)
    ours = next(iter(results.values()))["rate"]
    rows = ([name, it["rate"], ours / it["rate"], it.get("workers", CORES)] for name, it in results.items())
    table([title, "samples/s", "segrecord ÷ this", "workers"], *rows)


def coco(folder: Path, python: str) -> None:
    convert(COCO128, folder / "coco")
    ours, peer = partial(read, COCO_CONFIG, folder / "coco"), partial(run, HERE / "peer_readers.py")
    contenders = {
        "segrecord, dense masks": partial(ours, "output.masks=dense", "--copy-used"),
        "segrecord, roi masks": partial(ours, "output.masks=roi", "--copy-used"),
        "DataLoader with torchvision": at_its_best(partial(peer, "torchvision", python=python)),
        "DataLoader with Albumentations": at_its_best(partial(peer, "albumentations", python=python)),
        "MindSpore's operators, images alone": partial(peer, "mindspore", folder / "coco"),
    }
    compare("COCO", contenders)


def crops(folder: Path, python: str) -> None:
    source, config = real_frames(folder / "frames", 64), folder / "crops.yaml"
    convert(source, folder / "cityscapes")
    steps = [{"crop": {"width": 1024, "height": 512}}, "flip"]
    config.write_text(json.dumps({"batch_size": 4, "train": {"steps": steps}}))
    peer = partial(run, HERE / "peer_crops.py", python=python)
    contenders = {
        "segrecord": partial(read, config, folder / "cityscapes", "--copy"),
        "NVIDIA DALI, on the CPU": at_its_best(partial(peer, "dali", source)),
        "DataLoader, OpenCV": at_its_best(partial(peer, "torch", source)),
    }
    compare("Crops of Cityscapes", contenders)


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        interpreter = os.environ.get("PEERS_PYTHON") or sys.exit(__doc__)
        coco(scratch, interpreter)
        crops(scratch, interpreter)
