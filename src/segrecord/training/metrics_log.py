"""A run's logs, which have a JSON line for each step or each validation, and their plots."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from segrecord.core.files import atomic_write

_PLOTTED_POINTS = 500


class MetricsLog:
    """Opening it drops the lines after `step`: those steps were lost, and will be taken again.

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
