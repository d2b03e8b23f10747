"""A run's `metrics.jsonl`, a line per step, and the plot of it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from segrecord.utils.files import atomic_write

_PLOTTED_POINTS = 500


class MetricsLog:
    """Opening it drops the lines after `step`: those steps were lost, and will be taken again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._plot = folder / "metrics.jsonl", folder / "loss.png"
        self._curves: dict[str, list[tuple[int, float]]] = {}
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        with atomic_write(self._path) as file:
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

    def plot(self) -> None:
        """Draw every loss against the step, averaged over runs of steps."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        for name, curve in self._curves.items():
            runs = np.array_split(
                np.array(curve), min(_PLOTTED_POINTS, max(len(curve) // 5, min(len(curve), 20)))
            )
            steps, values = np.array([run.mean(0) for run in runs]).T
            style = {"color": "black", "linewidth": 2} if name == "loss" else {"linewidth": 1}
            axes.plot(steps, values, label=name.replace("$", r"\$"), **style)
        axes.set(xlabel="step", ylabel="loss")
        axes.grid(alpha=0.3)
        axes.legend()
        with atomic_write(self._plot) as file:
            figure.savefig(file, format="png")

    def _remember(self, entry: dict[str, Any]) -> None:
        for name, value in entry.items():
            if name.startswith("loss"):
                self._curves.setdefault(name, []).append((entry["step"], value))
