import pytest

import segrecord
from tests.sources import cityscapes_set


@pytest.fixture(scope="package")
def streets(tmp_path_factory):
    """Five Cityscapes frames, with semantic records and panoptic ones beside them."""
    root = cityscapes_set.build(tmp_path_factory.mktemp("streets") / "set", splits={"val": 5}, panoptic=True)
    segrecord.convert(root, root.parent / "records", workers=1)
    segrecord.convert(root, root.parent / "panoptic", workers=1, task="panoptic", panoptic_crowd="zero")
    return root
