"""The reading path needs no MindSpore and no writable folder, and leaves its process as it found it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import segrecord
from segrecord.demo import project
from tests.conftest import ROOT, unavailable

READ = """
import os, resource, signal, sys, warnings
import numba, numpy
from PIL import Image

def settings():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    ours = [each for each in warnings.filters if each[2].__module__.startswith("PIL")]
    return limits, handlers, ours, Image.MAX_IMAGE_PIXELS, list(sys.path), *sorted(os.environ.items())

resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
before = settings()
import segrecord
assert segrecord.open("records/train")[0].image.ndim == 3
steps = [{"scale": {"ratio": [1, 2], "interpolation": "cubic"}}, {"crop": {"width": 32, "height": 32}}]
config = segrecord.load_config({"records": "records", "train": {"steps": [*steps, "own:same"]}})
assert len(list(segrecord.create_loader(config))) == 2
assert settings() == before, [pair for pair in zip(before, settings()) if pair[0] != pair[1]]

from segrecord.cli.main import main
for command in ("info records", "preview records out.png"):
    assert main([*command.split(), "--config", "config.yaml"]) == 0
assert main(["verify", "records"]) == 0
assert not {"mindspore", "cv2", "mmcv"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    project.create(folder, {"train": 4, "val": 2})
    (folder / "own.py").write_text("def same(sample, rng):\n    return sample\n")
    return folder


def succeeds(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_reading_imports_no_mindspore_and_changes_no_setting(folder):
    succeeds([sys.executable, "-c", READ], cwd=folder)


def test_reading_with_numpy_2_and_no_mindspore_installed(folder):
    python = os.environ.get("SEGRECORD_LOADER_PYTHON") or unavailable("SEGRECORD_LOADER_PYTHON; see .ci/run")
    check = "import importlib.util, numpy; print(numpy.__version__[0], importlib.util.find_spec('mindspore'))"
    assert succeeds([python, "-c", check]).split() == ["2", "None"]
    succeeds([python, "-c", READ], cwd=folder)
    digest = (
        "import hashlib, segrecord, sys\n"
        "for batch in segrecord.create_loader(segrecord.load_config(sys.argv[1]), epoch=3):\n"
        "    print(hashlib.sha1(b''.join(column.tobytes() for column in batch.values())).hexdigest())"
    )
    for config in ("config.yaml", "semantic/config.yaml"):
        theirs, ours = (succeeds([each, "-c", digest, folder / config]) for each in (python, sys.executable))
        assert ours and theirs == ours


@pytest.mark.slow
def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """Files stand where the folders would go, since root may write anywhere."""
    package = shutil.copytree(
        Path(segrecord.__file__).parent, tmp_path / "segrecord", ignore=shutil.ignore_patterns("__pycache__")
    )
    for each in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (each / "__pycache__").touch()
    (tmp_path / "home").touch()
    code = (
        "import segrecord.pipeline.loader\n"
        "from segrecord.pipeline.render.label_kernels import nearest\n"
        "print(nearest((2.0, -0.5, 0.0, 4.0), 2), nearest.stats.cache_path)"
    )
    environment = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    assert succeeds([sys.executable, "-c", code], env=environment, cwd=tmp_path) == "[0 0 1 1] None\n"


def test_the_loader_s_requirements_are_among_the_package_s():
    def listed(name):
        return {line.split("#")[0].strip() for line in (ROOT / name).read_text().splitlines()} - {""}

    assert listed("requirements-loader.txt") - listed("requirements.txt") == {"numpy>=1.22"}
