"""What `init` writes for records of each kind. That it trains is shown with the training commands."""

import numpy as np
import pytest

import segrecord
from segrecord.inspection import starter
from segrecord.store.records import videos
from segrecord.views.opening import open_view
from tests import coco_sets
from tests.inspection import band_sets
from tests.sources import label_sets


def initialised(run, records, tmp_path):
    result = run("init", records, tmp_path / "new/c.yaml")
    assert result.status == 0, result.err
    config = segrecord.load_config(tmp_path / "new/c.yaml")
    for mode in ("train", "eval"):
        assert next(iter(segrecord.create_loader(config, mode)))["image"].any()
    result = run("info", "--config", tmp_path / "new/c.yaml")
    assert result.status == 0, result.err
    return config


def test_a_roboflow_export_with_no_train_split(run, shared, tmp_path):
    segrecord.convert(shared / "data/exports/roboflow", tmp_path / "a: #'b", workers=1)
    config = initialised(run, tmp_path / "a: #'b", tmp_path)
    assert (config.train.split, config.eval.split, config.holdout) == ("val", "test", 0)
    assert "split: val  # no labelled split is named train" in (tmp_path / "new/c.yaml").read_text()
    most = max(
        len(sample.labels)
        for split in ("val", "test")
        for sample in segrecord.open(f"{config.records}/{split}")
    )
    assert max(segrecord.create_loader(config, mode).max_instances for mode in ("train", "eval")) == most
    assert (config.model.depth, config.model.pretrained) == (18, "timm/resnet18.a1_in1k")
    assert 0 < config.training.eval_epochs < config.training.epochs
    assert [config.training.warmup_in(steps) for steps in (40, 400, 40_000)] == [4, 40, 500]


def test_one_split_gets_a_holdout_and_a_large_set_a_large_model(run, coco128, tmp_path, monkeypatch):
    monkeypatch.setattr(starter, "SMALL_SET", 50)
    config = initialised(run, coco128, tmp_path)
    assert 128 * 0.13 < len(open_view(config, "eval").records) < 128 * 0.27
    assert (config.model.depth, config.model.pretrained) == (50, "timm/resnet50.a1_in1k")
    assert config.eval.steps[-1] == {"pad": {"width": 640, "height": 640}}  # No image is longer.


@pytest.mark.parametrize("count", [1, 2])
def test_the_smallest_sets(run, tmp_path, count):
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "source", count=count), tmp_path / "records")
    config = initialised(run, records, tmp_path)
    assert [len(open_view(config, mode).records) for mode in ("train", "eval")] == [1, 1]
    assert bool(config.holdout) == bool(config.training.eval_epochs) == (count == 2)


def test_large_label_maps_get_tiles(run, tmp_path):
    labels = (np.add.outer(np.arange(600), np.arange(2100)) // 40 % 2).astype(np.uint8)
    files = {"images/a.jpg": np.dstack([labels * 99 + 50] * 3), "masks/a.png": labels}
    segrecord.convert(label_sets.write(tmp_path / "source", files), tmp_path / "records", workers=1)
    config = initialised(run, tmp_path / "records", tmp_path)
    assert (config.model.name, config.train.tiles.width) == ("unet", 512)
    assert vars(config.eval.tiles) == vars(config.train.tiles)


def test_classes_named_left_and_right_are_swapped(run, tmp_path):
    labels = np.repeat(np.arange(4, dtype=np.uint8), 16)[None].repeat(64, axis=0)
    files = {f"images/{n}.png": coco_sets.pixels(n, 64, 64) for n in range(12)}
    files.update({f"masks/{n}.png": labels for n in range(12)})
    source = label_sets.write(tmp_path / "source", files)
    (source / "classes.txt").write_text("background\nright: arm\ntorso\nleft: arm\n")
    segrecord.convert(source, tmp_path / "records", workers=1)
    loader, flipped = segrecord.create_loader(initialised(run, tmp_path / "records", tmp_path)), set()
    for batch in loader:
        for label_map, shape in zip(batch["label_map"], batch["image_shape"]):
            assert np.nonzero(label_map == 1)[1].max() < np.nonzero(label_map == 3)[1].min()
            flipped.add(bool(shape[3] < 0))
    assert flipped == {False, True}


@pytest.mark.parametrize("fault", ["a copy of train", "other classes"])
def test_a_val_that_training_cannot_validate_on_gives_way_to_a_holdout(run, tmp_path, fault):
    segrecord.convert(coco_sets.write_set(tmp_path / "one", count=8), tmp_path / "records", workers=1)
    data = coco_sets.document(8)
    if fault == "other classes":
        data["categories"][0]["name"] = "fox"
    source = coco_sets.write_set(tmp_path / "two", data, count=8, split="val")
    coco_sets.put_images(source / "val", 8, first_seed=20 if fault == "other classes" else 1)
    segrecord.convert(source, tmp_path / "other", workers=1)
    (tmp_path / "other/val").rename(tmp_path / "records/val")
    config = initialised(run, tmp_path / "records", tmp_path)
    assert config.holdout and config.training.eval_epochs


def test_an_image_with_hundreds_of_objects_is_learned_and_scored_whole(run, tmp_path):
    data = coco_sets.document(1)
    squares = ([x, y, x + 2, y, x + 2, y + 2, x, y + 2] for x in range(0, 40, 2) for y in range(0, 30, 2))
    data["annotations"] = [{"image_id": 1, "category_id": 1, "segmentation": [each]} for each in squares]
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "source", data, 1), tmp_path / "records")
    config = initialised(run, records, tmp_path)
    assert (config.model.detections, config.eval.max_detections) == (300, 300)
    assert next(iter(segrecord.create_loader(config, "eval")))["valid_num"].sum() == 300


@pytest.mark.parametrize(("side", "tiled"), [(20, True), (1100, False)])
def test_large_images_get_tiles_only_if_their_objects_are_small(run, tmp_path, side, tiled):
    square = [0, 0, side, 0, side, side, 0, side]
    data = {**coco_sets.document(), "images": [{"id": 1, "file_name": "large.jpg"}]}
    data["annotations"] = [{"image_id": 1, "category_id": 1, "segmentation": [square]}]
    coco_sets.put(
        tmp_path / "source/train/large.jpg", coco_sets.encoded(np.full((1200, 2400, 3), 9, np.uint8))
    )
    records = coco_sets.converted(
        coco_sets.write_set(tmp_path / "source", data, count=0), tmp_path / "records"
    )
    config = initialised(run, records, tmp_path)
    assert bool(config.train.tiles) == config.train.skip_empty == tiled


def test_videos_get_a_pipeline_and_are_told_to_bring_a_model(run, shared, tmp_path):
    segrecord.convert(shared / "data/davis2017", tmp_path / "records", workers=1)
    config = initialised(run, tmp_path / "records", tmp_path)
    assert (config.model.name, config.clip.frames, len(videos(open_view(config, "eval").records))) == (
        None,
        2,
        1,
    )
    assert "Name your own" in (tmp_path / "new/c.yaml").read_text()


def test_an_existing_file_is_kept(run, coco128, tmp_path):
    (tmp_path / "c.yaml").write_text("mine")
    result = run("init", coco128, tmp_path / "c.yaml")
    assert (result.status, (tmp_path / "c.yaml").read_text()) == (2, "mine")
    assert run("init", coco128, tmp_path / "c.yaml", "--overwrite").status == 0
    assert segrecord.load_config(tmp_path / "c.yaml").records == str(coco128)


@pytest.mark.parametrize("task", ["semantic", "instance"])
@pytest.mark.parametrize(("bands", "dtype"), [(1, "float32"), (4, "uint8"), (13, "int16")])
def test_any_bands_are_normalised_by_their_own_levels(run, tmp_path, task, bands, dtype):
    records = band_sets.written(tmp_path / "records", band_sets.images(bands, dtype, size=(64, 64)), task)
    config = initialised(run, records, tmp_path)
    image = next(iter(segrecord.create_loader(config, "eval")))["image"][0].astype(float)
    assert len(image) == bands and np.allclose(image.mean((1, 2)), 0, atol=0.1)
    assert np.allclose(image.std((1, 2)), 1, atol=0.1)
    assert ("# bands: [1, 2, 3]" in (tmp_path / "new/c.yaml").read_text()) == (bands > 1)


@pytest.mark.parametrize(
    ("bands", "task", "side"), [(5, "semantic", 224), (5, "instance", 512), (1, "semantic", None)]
)
def test_a_scene_keeps_its_resolution_and_a_scan_is_shrunk(run, tmp_path, bands, task, side):
    records = band_sets.written(tmp_path / "records", band_sets.images(bands, size=(600, 700), count=1), task)
    config = initialised(run, records, tmp_path)
    tiles, canvas = config.train.tiles, config.eval.steps[-1]["pad"]["width"]
    assert (tiles and tiles.width) == side and canvas == (side or canvas) < 700


def test_a_batch_of_many_bands_fits_data_sinking(run, tmp_path, monkeypatch):
    monkeypatch.setattr(starter, "SINK_LIMIT", limit := 2**22)
    records = band_sets.written(tmp_path / "records", band_sets.images(100, size=(128, 128)))
    batch = next(iter(segrecord.create_loader(initialised(run, records, tmp_path), "train")))
    assert len(batch["image"]) > 1 and batch["image"].astype(np.float32).nbytes <= limit


def test_one_real_chip_fills_a_batch_with_crops(run, shared, tmp_path):
    band_sets.chip(shared, tmp_path / "records")
    config = initialised(run, tmp_path / "records", tmp_path)
    assert next(iter(segrecord.create_loader(config, "train")))["image"].shape == (8, 15, 192, 192)


def maps(tmp_path, draw, count=24, side=448):
    """Semantic records whose label maps `draw(rng, side)` gives, under pictures that show nothing of them."""
    rng = np.random.default_rng(0)
    samples = [
        {"key": n, "image": coco_sets.pixels(n, side, side), "label_map": draw(rng, side).astype(np.uint8)}
        for n in range(count)
    ]
    segrecord.write(samples, tmp_path / "records", classes=["ground", "a", "b"])
    return tmp_path / "records"


def squares(width):
    def draw(rng, side):
        return rng.integers(3, size=(side // width,) * 2).repeat(width, 0).repeat(width, 1)

    return draw


def steps_of(config):
    return {name: options for step in config.train.steps for name, options in step.items()}


@pytest.mark.parametrize(("width", "canvas", "crop"), [(4, 448, 192), (112, 224, 224)])
def test_thin_classes_keep_their_pixels_and_are_learned_from_crops(run, tmp_path, width, canvas, crop):
    config = initialised(run, maps(tmp_path, squares(width)), tmp_path)
    assert (config.model.name, config.model.pretrained) == ("unet", "timm/resnet18.a1_in1k")
    assert (config.eval.steps[0]["rescale"]["width"], steps_of(config)["crop"]["width"]) == (canvas, crop)


@pytest.mark.parametrize(
    ("layout", "flips", "reason"),
    [
        ("anywhere", {"flip", "rot90"}, "no up and down"),
        ("a on top", {"flip"}, "keeps to the"),
        ("a left of b", set(), "'a' keeps to the left and 'b' to the right"),
    ],
)
def test_the_flips_follow_where_the_classes_lie(run, tmp_path, layout, flips, reason):
    def draw(rng, side):
        labels = np.zeros((side, side))
        if layout == "a on top":
            labels[: rng.integers(10, 30)] = 1
        labels[20:40, 5:25], labels[20:40, 35 : rng.integers(50, 60)] = 1, 2
        if layout == "a on top":
            return labels[:, :: rng.choice([-1, 1])]
        return squares(8)(rng, side) if layout == "anywhere" else labels

    records = maps(tmp_path, draw, side=64)
    assert {"flip", "rot90"} & set(steps_of(initialised(run, records, tmp_path))) == flips
    lines = dict(
        line.split(": ", 1) for line in run("init", records, tmp_path / "d.yaml").out.splitlines()[:5]
    )
    assert list(lines) == ["model", "size", "crops", "flips", "schedule"] and reason in lines["flips"]


def test_the_device_can_be_stated(run, tmp_path, monkeypatch):
    records = maps(tmp_path, squares(8), side=64)
    monkeypatch.setattr(starter, "SMALL_SET", 5)
    for device, depth in (("cpu", 18), ("accelerator", 50)):
        assert run("init", records, tmp_path / f"{device}.yaml", "--for", device).status == 0
        assert segrecord.load_config(tmp_path / f"{device}.yaml").model.depth == depth
