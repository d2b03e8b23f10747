import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import segrecord
from segrecord.cli.main import main

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def unavailable(what):
    """Skip a test for lack of something, except in CI, where every test must run."""
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets and original programs, beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        unavailable(f"the real datasets in {folder}")
    return folder


@pytest.fixture(scope="session")
def coco128(shared, tmp_path_factory):
    """A folder of records with the split `train`, converted from 128 real COCO images."""
    out = tmp_path_factory.mktemp("coco128")
    segrecord.convert(shared / "data/coco128", out, workers=1)
    return out


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capfd):
    """Runs the command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capfd.readouterr())

    return run
