"""Training, evaluating, predicting and exporting on images that are not 8-bit RGB."""

import json

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image
from safetensors.numpy import save_file

import segrecord
from segrecord.core.errors import ConfigError
from tests.coco_sets import encoded, put
from tests.conversion.test_bands import tiff
from tests.models.test_weights import timm_weights
from tests.training.runs import flags, metrics, weights

pytestmark = pytest.mark.slow

CLASSES = ["background", "warm", "hot"]
SIDE = 32


def scene(seed):
    """Three bands of noise, and a fourth in which the classes lie 40 levels apart: within one of 8 bits."""
    rng, labels = np.random.default_rng(seed), np.zeros((SIDE, SIDE), np.uint8)
    for label in rng.permutation([1, 2]):
        y, x = rng.integers(SIDE - 14, size=2)
        labels[y : y + 14, x : x + 14] = label
    fourth = 30_040 + 40 * labels.astype(int) + rng.integers(-10, 11, labels.shape)
    return np.dstack([rng.integers(0, 65536, (SIDE, SIDE, 3)), fourth]).astype(np.uint16), labels


def config_file(folder, records, **keys):
    steps = [{"pad": {"width": SIDE, "height": SIDE}}]
    training = {
        "folder": str(folder / "run"),
        "epochs": 1,
        "optimizer": "adamw",
        "lr": 0.01,
        "lr_batch_size": None,
    }
    config = {
        "records": str(records),
        "batch_size": 8,
        "train": {"steps": ["flip", *steps]},
        "eval": {"steps": steps},
        "model": {"width": 16},
        "training": {**training, "schedule": "cosine", "warmup_steps": 5},
        **keys,
    }
    put(folder / "config.yaml", yaml.safe_dump(config).encode())
    return folder / "config.yaml"


def write_scenes(folder, offset=0):
    for split, seeds in (("train", range(96)), ("val", range(100, 116))):
        samples = (
            {"key": n, "image": scene(n + offset)[0], "label_map": scene(n + offset)[1]} for n in seeds
        )
        segrecord.write(samples, folder, split=split, classes=CLASSES)
    return folder


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"))


def succeeds(run, *words):
    result = run(*words)
    assert result.status == 0, result.err
    return result


def test_classes_that_show_only_in_a_fourth_band_are_learned_only_with_it(records, tmp_path, run):
    scores = {}
    for name, bands in (("all", "null"), ("three", "[1, 2, 3]")):
        words = config_file(tmp_path / name, records), *flags("training.epochs=16", f"output.bands={bands}")
        succeeds(run, "train", *words)
        scores[name] = json.loads(succeeds(run, "eval", *words, "--json").out)["miou"]
    assert scores["all"] > 0.8 and scores["three"] < 0.4, scores


def test_the_training_figures_go_with_the_weights(records, tmp_path, run):
    config = config_file(tmp_path, records, output={"bands": [4, 1]})
    succeeds(run, "train", config)
    pixels = np.float64([scene(n)[0][..., [3, 0]] for n in range(96)])
    succeeds(run, "export-model", config, tmp_path / "model.mindir", *flags("records=gone"))
    described = json.loads((tmp_path / "model.mindir.json").read_bytes())["input"]
    assert (described["shape"], described["bands"]) == ([1, 2, SIDE, SIDE], [4, 1])
    figures = [described["mean"], described["std"]]
    np.testing.assert_allclose(figures, [pixels.mean((0, 1, 2)), pixels.std((0, 1, 2))], 1e-6)

    # Other records with the same images for evaluation, but whose own figures differ.
    other = tmp_path / "other"
    segrecord.write([{"key": 0, "image": scene(0)[0] // 9, "label_map": scene(0)[1]}], other, classes=CLASSES)
    samples = ({"key": n, "image": scene(n)[0], "label_map": scene(n)[1]} for n in range(100, 116))
    segrecord.write(samples, other, split="val", classes=CLASSES)
    own, elsewhere = (
        json.loads(succeeds(run, "eval", config, "--json", *flags(f"records={at}")).out)
        for at in (records, other)
    )
    assert own["miou"] == elsewhere["miou"]

    # A user's loader would take those other figures, so the model is not handed out for it.
    assert segrecord.load_model(segrecord.load_config(config)) is not None
    with pytest.raises(
        ConfigError, match=r"output\.mean was .*set output\.mean and output\.std to the numbers"
    ):
        segrecord.load_model(segrecord.load_config(config, [f"records={other}"]))

    tuned = flags(
        f"records={other}",
        f"model.weights={tmp_path / 'run'}",
        f"training.folder={tmp_path / 'tuned'}",
        "batch_size=1",
    )
    succeeds(run, "train", config, *tuned)
    kept = yaml.safe_load((tmp_path / "tuned/config.yaml").read_text())["output"]
    assert [kept["mean"], kept["std"]] == figures
    assert "output.bands was [4, 1] and is [4, 2]" in run("train", config, *flags("output.bands=[4, 2]")).err


def test_predict_reads_files_as_the_records_were_read(tmp_path, run):
    """With another order of bands, or with the filler taken for a value, its labels would not be `eval`'s."""
    for split, seeds in (("train", range(32)), ("val", range(100, 104))):
        for seed in seeds:
            image, labels = scene(seed)
            image[:9, :9] = 0
            put(tmp_path / f"source/{split}/images/{seed}.tif", tiff(image))
            put(tmp_path / f"source/{split}/masks/{seed}.png", encoded(labels, "PNG"))
    succeeds(run, "convert", tmp_path / "source", tmp_path / "records", "--bands=4,3,2,1", "--no-data=0")
    words = config_file(tmp_path, tmp_path / "records"), *flags("training.epochs=10")
    succeeds(run, "train", *words)
    succeeds(run, "predict", words[0], tmp_path / "source/val/images", tmp_path / "out", *words[1:])
    scored = succeeds(run, "score", tmp_path / "records/val", tmp_path / "out/SegmentationClass", "--json")
    assert json.loads(scored.out)["miou"] == json.loads(succeeds(run, "eval", *words, "--json").out)["miou"]
    put(tmp_path / "photos/a.png", encoded(np.zeros((SIDE, SIDE, 3), np.uint8), "PNG"))
    assert (
        "a.png: it has 3 bands, and no band 4"
        in run("predict", words[0], tmp_path / "photos", tmp_path / "x").err
    )


def test_mask_rcnn_starts_from_an_adapted_stem_and_trains_it(tmp_path, run):
    def sample(n):
        image, labels = scene(n)
        return {"key": n, "image": image, "masks": [labels == 1, labels == 2], "labels": [1, 2]}

    segrecord.write(map(sample, range(8)), tmp_path / "records", classes=CLASSES)
    save_file(timm_weights(), tmp_path / "model.safetensors")
    model = {
        "depth": 10,
        "width": 16,
        "channels": 16,
        "anchor_size": 8,
        "proposals": 16,
        "rois": 8,
        "pretrained": str(tmp_path),
    }
    config = config_file(tmp_path, tmp_path / "records", model=model, batch_size=4)
    succeeds(run, "train", config, *flags("training.lr=0.0001", "training.compile=false"))
    stem, first = np.array(weights(tmp_path / "run")["backbone.conv1.weight"]), timm_weights()["conv1.weight"]
    moved = np.abs(stem - first[:, [0, 1, 2, 0]] * np.reshape([0.5, 1, 1, 0.5], (4, 1, 1))).max()
    assert 0 < moved < 0.001


@pytest.mark.parametrize("parts", [["S2"], ["S1"], ["S2", "S1"]])
def test_the_real_chip_trains_and_its_prediction_lies_where_the_chip_does(shared, tmp_path, run, parts):
    rasterio = pytest.importorskip("rasterio")
    source, records = shared / "data/sen1floods11", tmp_path / "records"
    images = [f"--images={part}/{{n}}_{part}Hand.tif" for part in parts]
    succeeds(run, "convert", source, records, *images, "--masks=Labels/{n}_LabelHand.tif")
    train = {"steps": [{"crop": {"width": 64, "height": 64}}, "flip", "rot90", "band_jitter"]}
    tiles = {"tiles": {"width": 256, "height": 256}, "split": None}
    config = config_file(tmp_path, records, train=train, eval=tiles, batch_size=4)
    words = flags(f"records=[{{path: {records}, repeat: 320}}]")
    succeeds(run, "train", config, *words)
    losses = [line["loss"] for line in metrics(tmp_path / "run")]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:5])

    if images[1:]:
        refusal = run("predict", config, source, tmp_path / "out", *images[::-1]).err
        assert "trained on a stack of 13 bands of int16 + 2 bands of float32, and not of 2 bands" in refusal
    succeeds(run, "predict", config, source, tmp_path / "out", *images)
    (predicted,), chip = (
        (tmp_path / "out/georeferenced").rglob("*.tif"),
        next((source / parts[0]).glob("*.tif")),
    )
    with rasterio.open(predicted) as ours, rasterio.open(chip) as theirs:
        assert (ours.crs, ours.transform, ours.shape, ours.nodata) == (
            theirs.crs,
            theirs.transform,
            theirs.shape,
            255,
        )
        labels = ours.read(1)
    assert np.array_equal(labels, Image.open(next((tmp_path / "out/SegmentationClass").rglob("*.png"))))
    truth = tifffile.imread(next((source / "Labels").glob("*.tif")))
    assert (labels == truth).mean() > max((truth == 0).mean(), (truth == 1).mean())

    succeeds(run, "convert", tmp_path / "out", tmp_path / "again")
    assert np.array_equal(segrecord.open(tmp_path / "again")[0].image, segrecord.open(records)[0].image)
