"""COCO's training pipeline beside the fastest general libraries.

They are not dependencies. Install torch, torchvision, albumentations, pycocotools and psutil in an
environment of their own, and name its interpreter in PEERS_PYTHON.
"""

from __future__ import annotations

import os
import sys
from functools import partial

from harness import COCO128, COCO_CONFIG, HERE, convert, in_turns, read, run, table, workspace

if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        python = os.environ.get("PEERS_PYTHON") or sys.exit(__doc__)
        convert(COCO128, scratch / "records")
        ours, peer = partial(read, COCO_CONFIG, scratch / "records"), partial(run, HERE / "peer_readers.py")
        results = in_turns(
            {
                "segrecord, roi masks": partial(ours, "output.masks=roi"),
                "segrecord, dense masks": partial(ours, "output.masks=dense"),
                "DataLoader, torchvision transforms.v2": partial(peer, "torchvision", python=python),
                "DataLoader, Albumentations": partial(peer, "albumentations", python=python),
                "MindSpore's C++ operators, images alone": partial(peer, "mindspore", scratch / "records"),
            }
        )
        best = results["segrecord, roi masks"]["rate"]
        table(
            ["", "samples/s", "segrecord (roi) ÷ this"],
            *([name, each["rate"], best / each["rate"]] for name, each in results.items()),
        )
