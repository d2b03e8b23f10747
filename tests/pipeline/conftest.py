import json

import pytest
from PIL import Image

import segrecord


@pytest.fixture(scope="session")
def config_file(tmp_path_factory):
    """Twelve numbered images, each with one square, in three shards."""
    folder = tmp_path_factory.mktemp("numbered")
    for n in range(12):
        Image.new("RGB", (24, 16), (n, n, n)).save(folder / f"{n}.png")
    square = {"category_id": 7, "segmentation": [[2, 2, 10, 2, 10, 10, 2, 10]]}
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(12)],
        "annotations": [{"image_id": n, **square} for n in range(12)],
        "categories": [{"id": 7, "name": "square"}],
    }
    (folder / "annotations.json").write_text(json.dumps(coco))
    segrecord.convert(folder, folder / "records", workers=1, shard_rows=4)
    steps = "steps: [{rescale: {width: 48, height: 32}}, {pad: {width: 48, height: 32}}"
    (folder / "config.yaml").write_text(
        f"records: {folder / 'records'}\ntrain: {{{steps}, flip]}}\neval: {{split: train, {steps}]}}\n"
        "output: {dtype: uint8, max_instances: 3, with_index: true}\n"
    )
    return folder / "config.yaml"


@pytest.fixture(scope="session")
def config(config_file):
    return segrecord.load_config(config_file)


@pytest.fixture(scope="session")
def epochs(config):
    """The rows of the first epochs, each from a loader of its own."""
    loaders = (segrecord.create_loader(config, epoch=epoch) for epoch in range(8))
    orders = [[row for batch in loader for row in batch["index"].tolist()] for loader in loaders]
    assert len({tuple(order) for order in orders}) == 8
    return orders
