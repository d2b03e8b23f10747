import pytest

from segrecord import maskrcnn
from segrecord.core import parallel
from tests.dropins.maskrcnn import oracle


@pytest.fixture(scope="session")
def coco(shared, tmp_path_factory):
    return oracle.small_coco(shared, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def old(shared, tmp_path_factory):
    return oracle.old_files(shared, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def ours(coco, tmp_path_factory):
    """A folder in which the drop-in wrote a training set and an evaluation set."""
    folder = tmp_path_factory.mktemp("drop-in")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "usable_cpus", lambda: 1)
        maskrcnn.data_to_mindrecord_byte_image("coco", True, oracle.TRAIN, config=coco.config(folder))
        maskrcnn.data_to_mindrecord_byte_image("coco", False, oracle.EVAL, 1, config=coco.config(folder))
    return folder


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Converts in this process: a worker takes seconds to start."""
    monkeypatch.setattr(parallel, "usable_cpus", lambda: 1)
