from types import SimpleNamespace

import cv2
import mindspore.dataset as ds
import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord import maskrcnn
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.maskrcnn import create_maskrcnn_dataset as create
from segrecord.pipeline.loader import Loader
from segrecord.pipeline.sampler import Order, sample_rng
from tests.dropins.maskrcnn.oracle import EVAL, TRAIN, batches_of, drawn_row, samples_of, write_rows

SMALL = {"img_width": 200, "img_height": 120, "max_instance_count": 16}
STILL = {"flip_ratio": 0, "expand_ratio": 0}
LEVEL = 1 / 57  # one step of a byte, normalised


def by_labels(samples):
    """The small set's images all differ in their labels."""
    return {tuple(sample["label"].tolist()): sample for sample in samples}


def layout(batch):
    return [(name, column.shape, column.dtype) for name, column in batch.items()]


def assert_equal_in_float16(ours, theirs):
    differing = ours.view(f"u{ours.itemsize}") != theirs.view(f"u{theirs.itemsize}")
    ours, theirs = ours[differing].astype(float), theirs[differing]
    assert np.all(np.abs(ours - theirs) <= np.spacing(np.abs(theirs).astype(np.float16)))


def original_dataset(coco, file, settings, **arguments):
    usual = ds.config.get_prefetch_size()
    dataset = coco.original(**settings).create_maskrcnn_dataset(
        str(file), num_parallel_workers=1, **arguments
    )
    ds.config.set_prefetch_size(usual)
    return dataset


@pytest.mark.parametrize("keep_ratio", [True, False])
def test_training_equals_the_original_on_its_own_files(coco, old, keep_ratio):
    size = {} if keep_ratio else {"img_width": 800, "img_height": 700}
    settings = {**STILL, **size, "max_instance_count": 14, "keep_ratio": keep_ratio}
    theirs = batches_of(original_dataset(coco, old / f"{TRAIN}0", settings, batch_size=1))
    ours = batches_of(create(old / f"{TRAIN}0", batch_size=1, config=coco.config(**settings)))
    assert list(map(layout, ours)) == list(map(layout, theirs))
    ours, theirs = (
        by_labels({k: v[0] for k, v in batch.items()} for batch in each) for each in (ours, theirs)
    )
    for image in coco.images:
        labels = coco.labels(image) or [0]
        key = (*labels, *[-1] * (14 - len(labels)))
        mine, expected = ours[key], theirs[key]
        for name in ("image_shape", "valid_num"):
            np.testing.assert_array_equal(mine[name], expected[name])
        assert np.abs(mine["box"].astype(float) - expected["box"]).max() <= 1  # It clips to W - 1.
        if image["width"] > image["height"] or not keep_ratio:
            assert_equal_in_float16(mine["image"], expected["image"])
            inside = np.trunc(coco.corners(image)) < [image["width"], image["height"]] * 2
            assert_equal_in_float16(
                mine["box"][: len(inside)][inside], expected["box"][: len(inside)][inside]
            )
        for mask, shifted in zip(mine["mask"], expected["mask"].view(np.uint8)):
            outline = cv2.morphologyEx(shifted, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
            assert not np.any((mask != shifted) & (outline == 0))


@pytest.mark.parametrize("keep_ratio", [True, False])
def test_evaluation_equals_the_original_from_either_kind_of_file(coco, old, ours, keep_ratio):
    settings = {} if keep_ratio else {"keep_ratio": False, "img_width": 200, "img_height": 120}
    theirs = batches_of(original_dataset(coco, old / EVAL, settings, batch_size=1, is_training=False))
    for folder in (old, ours):
        batches = batches_of(create(folder / EVAL, 1, is_training=False, config=coco.config(**settings)))
        assert list(map(layout, batches)) == list(map(layout, theirs))
        for mine, expected, image in zip(batches, theirs, coco.images):
            for name in ("image_shape", "box", "label", "valid_num", "mask"):
                np.testing.assert_array_equal(mine[name], expected[name])
            if image["width"] > image["height"] or not keep_ratio:
                assert_equal_in_float16(mine["image"], expected["image"])
    assert batches[0]["mask"].shape == (1, 128, 1, 1)


@pytest.mark.parametrize(
    "changes",
    [
        STILL,
        {"flip_ratio": 1, "expand_ratio": 0, "max_instance_count": 5, "drop_extra_objects": True},
        {"flip_ratio": 0.5, "expand_ratio": 1, "device_target": "GPU"},
        {"flip_ratio": 0.3, "expand_ratio": 0.7, "keep_ratio": False, "img_width": 77},
    ],
)
def test_the_fast_path_equals_preprocess_fn(coco, ours, changes):
    config, seed = coco.config(**{**SMALL, **changes}), 5489
    ds.config.set_seed(seed)
    files, annotations, masks, shapes = maskrcnn.create_coco_label(True, config=config)
    samples = samples_of(create(ours / f"{TRAIN}0", batch_size=7, config=config))
    for position, row in enumerate(Order(np.ones(7), True, seed).epoch(0)):
        file, rng = files[row], sample_rng(seed, 0, position)
        stored = np.array(Image.open(file).convert("RGB")), annotations[file], masks[file], shapes[file]
        expected = dict(zip(samples[0], maskrcnn.preprocess_fn(*stored, True, config=config, rng=rng)))
        sample = samples[position]
        assert layout(sample) == layout(expected)
        for name in ("image_shape", "label", "valid_num", "mask"):
            np.testing.assert_array_equal(sample[name], expected[name])
        np.testing.assert_allclose(sample["box"], expected["box"], atol=1e-4)
        if config.expand_ratio:  # The fast path does not blend the image's border with the canvas.
            assert np.mean(np.abs(sample["image"] - expected["image"]) > 1.2 * LEVEL) < 0.01
        else:
            assert_equal_in_float16(sample["image"], expected["image"])


@pytest.mark.parametrize(("target", "dtype"), [(None, "f2"), ("Ascend", "f2"), ("GPU", "f4"), ("CPU", "f4")])
@pytest.mark.parametrize("is_training", [True, False])
def test_the_device_decides_the_type(ours, target, dtype, is_training):
    config = SimpleNamespace(**SMALL, device_target=target)
    dataset = create(ours / f"{TRAIN}0", is_training=is_training, config=config)
    assert dataset.get_col_names() == ["image", "image_shape", "box", "label", "valid_num", "mask"]
    assert dataset.output_types() == [np.dtype(each) for each in (dtype, dtype, dtype, "i4", "?", "?")]
    assert dataset.get_batch_size() == 2


def test_an_empty_image_has_label_0_in_its_first_slot_and_no_box(ours):
    config = SimpleNamespace(**SMALL, flip_ratio=1)
    empty = by_labels(samples_of(create(ours / f"{TRAIN}0", 7, config=config)))[(0, *[-1] * 15)]
    assert not (empty["valid_num"].any() or empty["box"].any() or empty["mask"].any())


@pytest.mark.parametrize(("devices", "batch_size"), [(1, 2), (1, 7), (2, 2), (3, 2), (3, 4)])
def test_evaluation_gives_every_image_once_in_order(coco, ours, devices, batch_size):
    config = SimpleNamespace(**SMALL)
    expected = samples_of(create(ours / EVAL, 1, is_training=False, config=config))
    sizes = [[image["height"], image["width"]] for image in coco.images]
    assert [sample["image_shape"][:2].tolist() for sample in expected] == sizes
    datasets = [
        create(ours / EVAL, batch_size, devices, rank, False, config=config) for rank in range(devices)
    ]
    ranks = list(map(batches_of, datasets))
    assert [dataset.get_dataset_size() for dataset in datasets] == list(map(len, ranks))
    images = [batch["image"] for step in range(7) for rank in ranks for batch in rank[step : step + 1]]
    np.testing.assert_array_equal(np.concatenate(images), [sample["image"] for sample in expected])


def test_devices_share_an_epoch_and_a_launcher_is_not_consulted(ours, monkeypatch):
    monkeypatch.setenv("RANK_ID", "1")
    monkeypatch.setenv("RANK_SIZE", "2")
    config = SimpleNamespace(**SMALL)
    assert len(by_labels(samples_of(create(ours / f"{TRAIN}0", 1, config=config)))) == 7
    assert create(ours / f"{TRAIN}0", 1, None, None, config=config).get_dataset_size() == 7
    halves = [samples_of(create(ours / f"{TRAIN}0", 1, 2, rank, config=config)) for rank in (0, 1)]
    assert list(map(len, halves)) == [3, 3]
    assert len(by_labels(halves[0] + halves[1])) == 6


def test_each_epoch_is_new_and_follows_mindspores_seed(ours):
    def make():
        return create(ours / f"{TRAIN}0", 1, config=SimpleNamespace(**SMALL))

    def boxes(batches):
        return b"".join(batch["box"].tobytes() for batch in batches)

    one_iterator = make().create_dict_iterator(num_epochs=2, output_numpy=True)
    epochs, dataset = [boxes(one_iterator), boxes(one_iterator)], make()
    assert epochs[0] != epochs[1]
    assert [boxes(batches_of(dataset)), boxes(batches_of(dataset))] == epochs
    seed = ds.config.get_seed()
    try:
        ds.config.set_seed(seed + 1)
        assert boxes(batches_of(make())) not in epochs
    finally:
        ds.config.set_seed(seed)


def test_images_and_masks_are_not_copied(ours, monkeypatch):
    rendered, iterate = [], Loader.batches
    monkeypatch.setattr(
        Loader, "batches", lambda *arguments: (rendered.append(each) or each for each in iterate(*arguments))
    )
    source, _ = create(ours / f"{TRAIN}0", config=SimpleNamespace(**SMALL)).open_source(None)
    batch = next(iter(source))
    assert np.shares_memory(batch[0], rendered[0]["image"]) and np.shares_memory(
        batch[5], rendered[0]["mask"]
    )


def test_a_crowd_past_the_most_objects_is_dropped(ours, caplog):
    config = SimpleNamespace(**{**SMALL, "max_instance_count": 13})
    full = [
        each for each in samples_of(create(ours / f"{TRAIN}0", 7, config=config)) if each["label"][-1] > 0
    ]
    assert [each["valid_num"].all() for each in full] == [True]  # Of its 14 objects, the crowd went.
    assert not caplog.text


def test_converted_folders_are_read_with_the_configs_numbers(coco, tmp_path):
    segrecord.convert(coco.root, tmp_path, workers=1)
    chosen = ["background", "giraffe", "person"]
    config = SimpleNamespace(**SMALL, coco_classes=chosen)
    names = [coco.classes[label] for image in coco.images for label in coco.labels(image)]
    for path in (tmp_path, tmp_path / "train"):
        (batch,) = batches_of(create(path, 7, config=config))
        assert [(batch["label"] == label).sum() for label in (1, 2)] == [names.count(n) for n in chosen[1:]]
        assert batch["label"].max() == 2
    assert create(tmp_path, 1, is_training=False).get_dataset_size() == 7
    with pytest.raises(ConfigError, match=r"config\.coco_classes has 'unicorn', which"):
        create(tmp_path, config=SimpleNamespace(coco_classes=["background", "unicorn"]))


@pytest.mark.parametrize(("width", "dtype"), [(2049, "f4"), (2050, "f2")])
def test_image_shape_holds_the_exact_size(tmp_path, width, dtype):
    write_rows(tmp_path / "set", [drawn_row(size=(6, width))])
    (sample,) = samples_of(create(tmp_path / "set", 1, is_training=False, config=SimpleNamespace(**SMALL)))
    assert sample["image_shape"][:2].tolist() == [6, width]
    assert (sample["image_shape"].dtype, sample["image"].dtype) == (dtype, "f2")


def test_modelzoos_shuffled_files_are_put_in_the_jsons_order(coco, old):
    samples = samples_of(create(old / f"{TRAIN}0", 1, is_training=False, config=coco.config(**SMALL)))
    assert [each["image_shape"][:2].tolist() for each in samples] == [
        [image["height"], image["width"]] for image in coco.images
    ]


def test_files_that_cannot_serve_are_explained(old, tmp_path):
    with pytest.raises(DataError, match=r"only by its order. Write the set as one file"):
        create(old / f"{TRAIN}0", 1, is_training=False)
    assert create([str(old / f"{TRAIN}{n}") for n in range(3)], 1).get_dataset_size() == 7
    with pytest.raises(UsageError, match="not the set"):
        create([str(old / f"{TRAIN}{n}") for n in range(2)])
    with pytest.raises(DataError, match="no labels"):
        create(old / EVAL)
    with pytest.raises(DataError, match="does not exist"):
        create(tmp_path / f"{TRAIN}0")


@pytest.mark.parametrize(
    ("images", "asked", "given"), [(7, 2, 1), (7, 7, 7), (6, 4, 3), (6, 2, 2), (1, 2, 1)]
)
def test_the_scripts_test_batch_size_is_lowered_to_divide_the_images(tmp_path, caplog, images, asked, given):
    write_rows(tmp_path / "set", [drawn_row()] * images)
    config = SimpleNamespace(**SMALL, test_batch_size=asked)
    batches = batches_of(create(tmp_path / "set", asked, is_training=False, config=config))
    assert [len(batch["image"]) for batch in batches] == [given] * (images // given)
    assert config.test_batch_size == given
    assert ("lowered" in caplog.text) == (asked != given)


def test_so_is_that_of_a_dict_with_attributes_as_the_release_of_2020_has(ours):
    class EasyDict(dict):
        def __init__(self, **values):
            super().__init__(values)
            self.__dict__ = self

    config = EasyDict(**SMALL, test_batch_size=2)
    assert create(ours / EVAL, 2, is_training=False, config=config).get_dataset_size() == 7
    assert config.test_batch_size == 1


def test_image_id_comes_first_from_our_files_and_from_pointrends(coco, ours, old, tmp_path):
    def ids(file):
        dataset = create(file, 2, is_training=False, config=SimpleNamespace(**SMALL), image_id=True)
        assert dataset.get_col_names()[:2] == ["image_id", "image"]
        return np.concatenate([batch["image_id"] for batch in batches_of(dataset)])

    assert ids(ours / EVAL).tolist() == [image["id"] for image in coco.images]
    write_rows(tmp_path / "set", [drawn_row(image_id=each) for each in (42, 0, 7)])
    assert (ids(tmp_path / "set").tolist(), ids(tmp_path / "set").dtype) == ([42, 0, 7], np.int32)
    with pytest.raises(DataError, match="no image ids"):
        ids(old / EVAL)
    assert create(ours / f"{TRAIN}0", image_id=True).get_col_names()[0] == "image"
