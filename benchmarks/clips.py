"""Clips of 8 frames at 480p, beside decoding their JPEGs and nothing else."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path

from harness import (
    HERE,
    ROOT,
    SHARED,
    convert,
    in_turns,
    read,
    run,
    show_stages,
    table,
    workspace,
)


def make_videos(folder: Path, frames: int) -> Path:
    """DAVIS's real frames, repeated into videos of this length."""
    for video in sorted((SHARED / "data/davis2017/JPEGImages/480p").iterdir()):
        for kind, suffix in (("JPEGImages", "jpg"), ("Annotations", "png")):
            files = sorted((SHARED / "data/davis2017" / kind / "480p" / video.name).iterdir())
            target = folder / kind / "480p" / video.name
            target.mkdir(parents=True)
            for frame in range(frames):
                shutil.copyfile(files[frame % len(files)], target / f"{frame:05d}.{suffix}")
    return folder


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        contenders = {
            "JPEG decoding alone": partial(run, HERE / "reading.py", "decode", scratch / "source-100")
        }
        for length in (100, 1000):
            convert(make_videos(scratch / f"source-{length}", length), scratch / f"records-{length}")
            config = ROOT / "config/davis_clips.yaml"
            contenders[f"clips from videos of {length:,} frames"] = partial(
                read, config, scratch / f"records-{length}"
            )
        results = in_turns(contenders)
        limit = results.pop("JPEG decoding alone")["rate"] / 8
        table(
            ["", "clips/s", "share of decoding", "peak MB"],
            ["JPEG decoding alone", limit, "", ""],
            *(
                [name, each["rate"], f"{each['rate'] / limit:.0%}", each["peak_mb"]]
                for name, each in results.items()
            ),
        )
        show_stages(config, scratch / "records-100")
