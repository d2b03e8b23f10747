import pytest

from segrecord.cli import process
from segrecord.demo import project

process.set_environment()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small demo folder: 24 images to train on and 7 to evaluate."""
    folder = tmp_path_factory.mktemp("shapes")
    project.create(folder, {"train": 24, "val": 7})
    return folder


@pytest.fixture(scope="session", autouse=True)
def cpu():
    from segrecord.config import Config
    from segrecord.training import device

    device.activate(Config(device="CPU"))
