import pytest

import segrecord
from tests.dropins.maskrcnn.oracle import small_coco
from tests.dropins.mindyolo import yolo_sets


@pytest.fixture(scope="session")
def coco(shared, tmp_path_factory):
    return small_coco(shared, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def listed(coco, tmp_path_factory):
    """The small set as a list of images. Tests do not change it."""
    return yolo_sets.write_list(coco.root, tmp_path_factory.mktemp("listed"))


@pytest.fixture(scope="session")
def records(coco, tmp_path_factory):
    """The small set as records, with the splits `train` and `val`."""
    folder = tmp_path_factory.mktemp("converted") / "records"
    segrecord.convert(coco.root, folder, workers=1)
    return folder


@pytest.fixture(scope="session")
def recipes():
    """Lists of transforms: with mosaic, without it, and for testing."""
    return yolo_sets.own_transforms()
