import pytest

from segrecord.cli import process
from segrecord.demo import project
from segrecord.training.folder import MetricsLog

process.set_environment()


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small demo folder: 24 images to train on and 7 to evaluate."""
    folder = tmp_path_factory.mktemp("shapes")
    project.create(folder, {"train": 24, "val": 7})
    return folder


@pytest.fixture(scope="session")
def many_shapes(tmp_path_factory):
    """A demo folder with enough images to learn from."""
    folder = tmp_path_factory.mktemp("many_shapes")
    project.create(folder, {"train": 160, "val": 20})
    return folder


@pytest.fixture
def plots():
    """For the tests that look at a run's plots."""


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """Drawing them takes longer than the rest of a tiny run."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr(MetricsLog, "plot", lambda *arguments, **options: None)


@pytest.fixture(scope="session", autouse=True)
def cpu():
    from segrecord.config import Config
    from segrecord.models import device

    device.activate(Config(device="CPU"))
