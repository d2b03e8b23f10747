import pytest

import segrecord
from tests import coco_sets


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """Instance records with the splits train and val, of three images each."""
    root = tmp_path_factory.mktemp("small")
    for split in ("train", "val"):
        coco_sets.write_set(root / "source", split=split)
    segrecord.convert(root / "source", root / "records", workers=1)
    return root / "records"
