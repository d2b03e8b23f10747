"""What each command of the docs must leave or print, given a demo of 32 and 4 images."""

import itertools
import json
import math
import re
from pathlib import Path

from PIL import Image

import segrecord

SHAPES = ["background", "circle", "square", "triangle", "star"]


def check(words, output):
    command, *paths = itertools.takewhile(lambda word: not word.startswith("-"), words)
    CHECKS[command](*map(Path, paths), words=words, output=output)


def convert(source, out, words, output):
    if "--dry-run" in words:
        assert not list(out.glob("*/manifest.json"))
        return
    splits = [segrecord.open(file.parent) for file in out.glob("*/manifest.json")]
    assert sorted(map(len, splits)) == ([4, 32] if source.parts[0] == "demo" else [4])
    assert all(split.classes == SHAPES for split in splits)


def init(records, config, words, output):
    assert next(iter(segrecord.create_loader(segrecord.load_config(config))))["valid_num"].any()


def preview(*paths, words, output):
    if paths[-1].suffix == ".html":
        assert "data:image/" in paths[-1].read_text("utf-8")
    else:
        assert Image.open(paths[-1]).convert("L").entropy() > 2


def audit(*paths, words, output):
    assert output.startswith("36 images: 32 in train, 4 in val") and "Duplicates" in paths[-1].read_text(
        "utf-8"
    )
    assert ("among 36 images" in output) == ("--config" in words)


def train(config, words, output):
    settings = re.findall(r"--set[ =](\S+)", " ".join(words))
    folder = Path(segrecord.load_config(config, settings).training.folder)
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["consumed"] == 32 and math.isfinite(last["loss"])
    assert (folder / "checkpoint.safetensors").is_file()


def evaluate(config, words, output):
    if "--json" in words:
        assert json.loads(output)["images"] == 4 and 0 <= json.loads(output)["mask_ap"] <= 1
    else:
        assert re.search(r"(?i)mask.ap\D+\d", output), output


def score_of_the_truth(*paths, words, output):
    assert re.search(r"(?i)mask.ap\D+(1\.0|100)", output), output


def predict(config, images, out, words, output):
    assert len(list(out.glob("overlays/*"))) == len(list(images.iterdir())) == 4


def export(records, out, words, output):
    assert len(list(out.rglob("*.jpg"))) == (4 if records.name == "val" else 36)


def export_model(config, out, words, output):
    assert out.is_file() and json.loads(Path(f"{out}.json").read_bytes())["classes"] == SHAPES


def prints(pattern):
    def check_output(*paths, words, output):
        assert re.search(pattern, output), output

    return check_output


CHECKS = {
    "convert": convert,
    "init": init,
    "audit": audit,
    "preview": preview,
    "train": train,
    "eval": evaluate,
    "score": score_of_the_truth,
    "predict": predict,
    "export": export,
    "export-model": export_model,
    "info": prints(r"train: 32 images|steps? over \d+ samples"),
    "verify": prints(r"\b32\b"),
    "bench": prints(r"\d samples"),
}
