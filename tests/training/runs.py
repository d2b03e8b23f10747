"""Settings for tiny runs, and ways to read what they leave."""

import json
import shlex

from safetensors.numpy import load_file

SMALL = "[resize: {width: 24, height: 16}, flip: {prob: 0.5}]"
PLAIN_SGD = (
    "training.optimizer=sgd",
    "training.schedule=constant",
    "training.warmup_steps=0",
    "training.lr=0.01",
)


def tiny(shapes, folder, *settings, model="Tiny"):
    """The arguments for a run of 6 steps an epoch on the semantic set."""
    usual = [
        *(f"model.name=tests.training.own_models:{model}", f"training.folder={folder}", "training.epochs=2"),
        *(f"train.steps={SMALL}", "eval.steps=[resize: {width: 24, height: 16}]", "output.with_index=true"),
        *("training.compile=false", "training.checkpoint_steps=4", "training.warmup_steps=2"),
    ]
    return [str(shapes / "semantic/config.yaml"), *flags(*usual, *settings)]


def watched(shapes, folder, *settings):
    folder.mkdir(exist_ok=True)
    return tiny(shapes, folder, f"model.options={{log: {folder}}}", *settings, model="Watched")


def seen(folder, rank=0):
    """What a `Watched` model logged: each step's rows, and its weights before the step."""
    lines = [line.split() for line in (folder / f"rank-{rank}").read_text().splitlines()]
    return [[int(row) for row in rows.split(",")] for rows, _ in lines], [weights for _, weights in lines]


def weights(folder, file="checkpoint.safetensors"):
    return {name: array.tolist() for name, array in load_file(folder / file).items()}


def metrics(folder, file="metrics.jsonl"):
    return [json.loads(line) for line in (folder / file).read_text().splitlines()]


def flags(*settings):
    return [f"--set={each}" for each in settings]


def shown(run, message):
    """The keys that an error's command shows, when a shell splits it."""
    (command,) = (shlex.split(line) for line in message.splitlines() if line.startswith("  segrecord "))
    result = run(*command[1:])
    assert result.status == 0, result.err
    return result.out.splitlines()[-1].removeprefix("keys: ").split(", ")
