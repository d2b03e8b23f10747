"""Draws docs/speed.png from the tables of peers in docs/benchmarks.md."""

from __future__ import annotations

import re

from harness import ROOT
from matplotlib.figure import Figure

TITLES = {
    "COCO": "Mask R-CNN's pipeline on COCO",
    "Crops of Cityscapes": "Crops of Cityscapes frames",
    "YOLOv8-seg at 640, with mosaic": "YOLOv8-seg with mosaic",
}


def rates(page: str, heading: str) -> dict[str, float]:
    """The first two columns of the table that has this first heading."""
    lines = page.split(f"| {heading} | samples/s")[1].split("\n\n")[0].splitlines()[2:]
    rows = (re.split(r" *\| *", line)[1:3] for line in lines)
    return {name.replace("`", ""): float(rate.replace(",", "")) for name, rate in rows}


if __name__ == "__main__":
    text = (ROOT / "docs/benchmarks.md").read_text("utf-8")
    tables = {title: rates(text, heading) for heading, title in TITLES.items()}
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    panels = figure.subplots(len(tables), height_ratios=[len(each) for each in tables.values()])
    for axes, (title, table) in zip(panels, tables.items()):
        names = sorted(table, key=table.__getitem__)
        colors = ["#1f6feb" if name.startswith("segrecord") else "#9aa4af" for name in names]
        axes.bar_label(axes.barh(names, [table[name] for name in names], color=colors), fmt="%.0f", padding=3)
        axes.set_title(f"{title}: samples a second on two cores", loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False, bottom=False, labelbottom=False)
    figure.savefig(ROOT / "docs/speed.png", dpi=110)
