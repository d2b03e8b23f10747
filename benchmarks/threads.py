"""From one core to two, and the share of a sample's time that holds the GIL. Needs py-spy and taskset."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from harness import COCO128, COCO_CONFIG, HERE, convert, in_turns, read, run, table, workspace

CORES = sorted(os.sched_getaffinity(0))


def pinned(cores: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, CORES[:cores]))]


def gil_share(records: Path) -> float:
    """With one worker busy on one core, the share of py-spy's samples at which some thread holds the GIL."""
    command = [
        sys.executable,
        HERE / "reading.py",
        "ours",
        COCO_CONFIG,
        f"records={records}",
        "output.masks=roi",
    ]
    output, rate, seconds = records.parent / "gil.txt", 200, 20
    with subprocess.Popen([*pinned(1), *command, "--seconds=25"], stdout=subprocess.DEVNULL) as reader:
        time.sleep(4)
        spy = [
            str(Path(sys.executable).with_name("py-spy")),
            "record",
            "--gil",
            "--nonblocking",
            "--format=raw",
        ]
        limits = [f"--pid={reader.pid}", f"--rate={rate}", f"--duration={seconds}", f"--output={output}"]
        subprocess.run(["taskset", "-c", str(CORES[1]), *spy, *limits], check=True, capture_output=True)
    stacks = [line.rsplit(" ", 1) for line in output.read_text().splitlines()]
    return sum(int(count) for _, count in stacks) / (rate * seconds)


if __name__ == "__main__":
    with workspace(__doc__) as scratch:
        convert(COCO128, scratch / "records")
        readers = {
            "roi masks": partial(read, COCO_CONFIG, scratch / "records", "output.masks=roi"),
            "JPEG decoding alone": partial(run, HERE / "reading.py", "decode", COCO128),
        }
        results = in_turns(
            {f"{name} {n}": partial(each, prefix=pinned(n)) for name, each in readers.items() for n in (1, 2)}
        )
        rates = {name: [results[f"{name} {n}"]["rate"] for n in (1, 2)] for name in readers}
        table(
            ["samples/s", "one core", "two", "ratio"],
            *([name, one, two, two / one] for name, (one, two) in rates.items()),
        )
        share = gil_share(scratch / "records")
        print(f"The GIL is held for {share:.0%} of the time, so one process can reach at most ", end="")
        print(f"{rates['roi masks'][0] / share:,.0f} samples/s, on {1 / share:.1f} such cores.")
