"""The demo's folder: sources, records and configs, and a brief run on them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from segrecord.conversion.run import convert
from segrecord.core.errors import UsageError
from segrecord.demo.drawing import draw_predictions
from segrecord.demo.sources import SPLITS, write_sources
from segrecord.pipeline.recipe import load_config
from segrecord.store.opening import open_split
from segrecord.training.jobs import run_here

_MARK = ".segrecord-demo"
_CONTENTS = ("source", "records", "config.yaml", "semantic", "run", "brief-run", "predictions.png")
_BRIEF_EPOCHS = 2


def create(folder: Path, splits: Mapping[str, int] = SPLITS) -> tuple[Path, Path]:
    """Draw and convert both sets, and return the configs for Mask R-CNN and for ENet."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file", "Name a new folder for the demo.")
    taken = [name for name in _CONTENTS if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise UsageError(
            f"{folder} already holds {', '.join(taken)}, not from the demo", "Name a new folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    semantic = folder / "semantic"
    write_sources(folder / "source", semantic / "source", splits)
    for home, model in ((folder, "maskrcnn"), (semantic, "enet")):
        convert(home / "source", home / "records", overwrite=True, workers=1)
        _write_config(home, model)
    return folder / "config.yaml", semantic / "config.yaml"


def train_briefly(config_path: Path) -> tuple[dict[str, Any], dict[str, Any], Path]:
    """A short run beside the config's own. Returns its summary, its scores and an image."""
    folder = config_path.parent
    brief = [f"training.folder={_quoted(folder / 'brief-run')}", f"training.epochs={_BRIEF_EPOCHS}"]
    config = load_config(config_path, brief)
    summary, scores = run_here("train", config) or {}, run_here("eval", config) or {}
    image = folder / "predictions.png"
    draw_predictions(open_split(folder / "records", "val"), Path(scores["results"]), image)
    return summary, scores, image


def _write_config(home: Path, model: str) -> None:
    """A config that is there already stays, with whatever the user changed in it."""
    if not (home / "config.yaml").exists():
        template = Template(resources.files("segrecord.demo").joinpath(f"{model}.yaml").read_text("utf-8"))
        text = template.substitute(records=_quoted(home / "records"), folder=_quoted(home / "run"))
        (home / "config.yaml").write_text(text, "utf-8")


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
