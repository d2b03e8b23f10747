"""Copies of other people's programs, changed as a guide says and run as their users run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import NO_CLIENTS, ROOT


def client_folder(name):
    """A client's own files. The test is skipped if SEGRECORD_CLIENTS is unset, and fails if it is wrong."""
    if not os.environ.get("SEGRECORD_CLIENTS"):
        pytest.skip(NO_CLIENTS)
    folder = Path(os.environ["SEGRECORD_CLIENTS"], name).resolve()
    assert folder.is_dir(), f"SEGRECORD_CLIENTS names a folder that lacks {name}/"
    return folder


def guide_block(page, heading):
    """The first block of code under a heading of a page in docs/."""
    section = re.search(
        rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", (ROOT / "docs" / page).read_text(), re.S | re.M
    )
    return re.search(r"```\w+\n(.*?)```", section[1], re.S)[1]


def sides(diff):
    """What a diff takes out, and what it puts in."""
    lines = diff.splitlines(keepends=True)
    return tuple("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")


class Client:
    def __init__(self, name, folder):
        self.folder = folder / name
        shutil.copytree(client_folder(name), self.folder, copy_function=shutil.copyfile)
        for each in (self.folder, *self.folder.rglob("*/")):
            each.chmod(0o755)

    def write(self, file, text):
        assert (self.folder / file).is_file()
        (self.folder / file).write_text(text)

    def append(self, file, text):
        self.write(file, f"{(self.folder / file).read_text()}\n{text}\n")

    def replace(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text, f"{file} lacks {old!r}"
        self.write(file, text.replace(old, new))

    def run(self, script, environment=(), timeout=600, **flags):
        """What the script printed."""
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        done = subprocess.run(
            [sys.executable, script, *(f"--{name}={value}" for name, value in flags.items())],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": path, **dict(environment)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0, done.stdout[-3000:]
        return done.stdout


def average_precisions(output):
    """The box AP and the mask AP that pycocotools printed."""
    found = re.findall(r"\(AP\) @\[ IoU=0.50:0.95 \| area= +all \| maxDets=100 \] = (\S+)", output)
    return [float(each) for each in found]


def totals(folder):
    """What a stand-in network counted, from the last checkpoint that its script saved."""
    import mindspore

    files = [each for each in folder.rglob("*.ckpt") if not each.name.startswith("optim")]
    parameters = mindspore.load_checkpoint(str(max(files, key=lambda file: file.stat().st_mtime_ns)))
    return next(value for name, value in parameters.items() if name.endswith("totals")).asnumpy()
