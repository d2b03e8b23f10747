"""The clients' networks take 8-bit RGB, so no drop-in hands them anything else."""

import pytest

from segrecord.core.errors import UsageError
from segrecord.deeplab import SegDataset
from segrecord.maskrcnn import create_maskrcnn_dataset
from segrecord.mindyolo import COCODataset
from tests.inspection import band_sets

TRANSFORMS = [{"func_name": "letterbox"}, {"func_name": "label_pad", "padding_size": 8}]
OPENERS = {
    "deeplab": lambda path: SegDataset([0, 0, 0], [1, 1, 1], path).get_dataset(),
    "maskrcnn": create_maskrcnn_dataset,
    "maskrcnn's evaluation": lambda path: create_maskrcnn_dataset(path, is_training=False),
    "mindyolo": lambda path: COCODataset(path, 64, TRANSFORMS, is_training=True),
    "mindyolo's evaluation": lambda path: COCODataset(path, 64, TRANSFORMS),
}


@pytest.mark.parametrize("client", OPENERS)
@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint16"), (4, "uint8")])
def test_other_bands_are_refused(tmp_path, client, bands, dtype):
    task = "semantic" if client == "deeplab" else "instance"
    band_sets.written(tmp_path, band_sets.images(bands, dtype), task)
    with pytest.raises(
        UsageError, match=f"takes only 8-bit RGB, and .* holds {bands} bands of {dtype}.*--bands"
    ):
        OPENERS[client](str(tmp_path / "train"))
