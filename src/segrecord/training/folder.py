"""What training keeps in a run's folder, besides the checkpoints that `inference/runs.py` names.

config.yaml                         the config of the run, with its `--set` values
failed-config.yaml                  the same at a step whose loss was not finite
metrics.jsonl, loss.png             a line for each step, and their plot
validation.jsonl, validation.png    a line for each validation, and their plot
earlier-<n>-best.safetensors        a best checkpoint whose score no longer compares
.lock                               held by the run that uses the folder
"""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from segrecord.config import Config, dump_config
from segrecord.core.errors import RunError
from segrecord.core.files import atomic_write, locked
from segrecord.inference.runs import BEST, run_folder

CONFIG, FAILED_CONFIG = "config.yaml", "failed-config.yaml"
METRICS, LOSS_PLOT = "metrics.jsonl", "loss.png"
SCORES, SCORE_PLOT = "validation.jsonl", "validation.png"

_log = logging.getLogger("segrecord")
_PLOTTED_POINTS = 500


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create a folder and keep other runs out of it. The claim ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)

    def refuse() -> None:
        raise RunError(f"another run is using {folder}", "Wait for it, or set training.folder.") from None

    with locked(folder / ".lock", refuse, patience=1):
        yield


def write_config(config: Config, name: str) -> None:
    """Write the config into its own run's folder."""
    with atomic_write(run_folder(config) / name) as file:
        file.write(dump_config(config).encode())


def set_best_aside(folder: Path) -> None:
    """Keep a best checkpoint that this run must not take for its own, under a name that is free."""
    if (folder / BEST).exists():
        number = 1
        while (kept := folder / f"earlier-{number}-{BEST}").exists():
            number += 1
        (folder / BEST).rename(kept)
        _log.warning("the earlier best checkpoint is kept as %s.", kept)


class MetricsLog:
    """A file with a JSON line for each step or each validation, and its plot.

    Opening the log drops the lines after `step`: those steps were lost, and will be taken again.
    `plotted` picks the keys to draw against the step.
    """

    def __init__(self, path: Path, step: int, plotted: Callable[[str], bool]) -> None:
        self._path, self._plotted = path, plotted
        self._curves: dict[str, list[tuple[int, float]]] = {}
        self.last_step = 0
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        with atomic_write(path) as file:
            for line in lines:
                try:
                    entry = json.loads(line)
                except ValueError:  # cut short by a kill
                    continue
                if entry["step"] <= step:
                    self._remember(entry)
                    file.write(line)

    def add(self, entry: dict[str, Any]) -> None:
        self._remember(entry)
        with self._path.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def plot(self, path: Path, main: str, title: str, smoothed: bool) -> None:
        """Draw the curves, with `main` in black. A smoothed curve averages over runs of steps."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5))
        axes = figure.add_axes((0.1, 0.11, 0.87, 0.84))  # A layout engine would draw everything twice.
        for name, curve in self._curves.items():
            points = (
                min(_PLOTTED_POINTS, max(len(curve) // 5, min(len(curve), 20))) if smoothed else len(curve)
            )
            steps, values = np.array([run.mean(0) for run in np.array_split(np.array(curve), points)]).T
            style: dict[str, Any] = {"color": "black", "linewidth": 2} if name == main else {"linewidth": 1}
            axes.plot(steps, values, marker="" if smoothed else ".", label=name.replace("$", r"\$"), **style)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
        if self._curves:
            axes.legend()
        with atomic_write(path) as file:
            figure.savefig(file, format="png")

    def _remember(self, entry: dict[str, Any]) -> None:
        self.last_step = entry["step"]
        for name, value in entry.items():
            if isinstance(value, float) and self._plotted(name):
                self._curves.setdefault(name, []).append((entry["step"], value))
