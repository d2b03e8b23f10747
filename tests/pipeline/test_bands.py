"""Batches of images that are not 8-bit RGB: against NumPy, and the kernels against the plain engine."""

import dataclasses

import numpy as np
import pytest

import segrecord
from segrecord.core.bands import Bands
from segrecord.core.errors import ConfigError
from segrecord.core.record import Encoded
from segrecord.store import codecs
from segrecord.store.codecs import band_tiles
from tests.pipeline import test_engines
from tests.pipeline.sets import InMemory, first_sample, hwc, make_record, noise, pad
from tests.pipeline.test_engines import END, STEPS, both, difference, random_steps

ENGINES = ["fused", "plain"]
FLOATS = {"dtype": "float32"}
UNCHANGED = {"dtype": "float32", "mean": 0, "std": 1}


def with_bands(record, image, no_data=(), tiled=True):
    record = dataclasses.replace(codecs.with_pixels(record, image), no_data=no_data)
    if not tiled:
        return record
    frames = []
    encoder = band_tiles.Encoder(image.shape[:2], Bands.of(image), frames.append)
    encoder.add(image.transpose(2, 0, 1), 0, 0)
    return dataclasses.replace(record, image=Encoded(codecs.BANDS, b"".join([encoder.head(), *frames])))


def records_of(*images, no_data=()):
    blanks = (
        make_record(np.zeros((*image.shape[:2], 3), np.uint8), label_map=np.zeros(image.shape[:2], int))
        for image in images
    )
    return InMemory([with_bands(*pair, no_data) for pair in zip(blanks, images)], "semantic")


def random_records(rng, task, count, dtype):
    """Each has pixels with no data."""
    records = test_engines.random_records(rng, task)
    for n, row in enumerate(records.rows):
        image = rng.uniform(10, 120, (row.height, row.width, count)).astype(dtype)
        image[rng.random(image.shape) < 0.05] = np.nan if dtype == "float32" and n else 7
        records.rows[n] = with_bands(row, image, (7.0,) * count, tiled=rng.integers(2))
    records.bands = Bands(count, dtype)
    return records


def with_color_for(step, count):
    ((name, options),) = step.items()
    return {name: {**options, "color": list(range(20, 20 + count))}} if "color" in options else step


@pytest.mark.parametrize("task", ["instance", "semantic", "video"])
def test_the_engines_agree_under_any_steps(task):
    for seed in range(45):
        rng = np.random.default_rng([seed, len(task)])
        count, dtype = [(1, "uint16"), (2, "float32"), (4, "uint8"), (13, "int16"), (3, "float32")][seed % 5]
        choices = [*STEPS.get(task, test_engines.ANY_TASK), *[{"band_jitter": {}}] * 3]
        steps = [with_color_for(step, count) for step in (*random_steps(rng, choices), *END)]
        bands = None if seed % 2 else (1 + rng.permutation(count)[:3]).tolist()
        output = {"dtype": "float16" if seed % 3 else "float32", "bands": bands, "max_instances": 12}
        for fused, plain in both(random_records(rng, task, count, dtype), steps, seed=seed, output=output):
            assert fused["image"].shape[-3] == len(bands or range(count))
            assert difference(fused, plain, (seed, steps)).max() <= (4e-3 if seed % 3 else 2e-4), (
                seed,
                steps,
            )


@pytest.mark.parametrize("interpolation", ["nearest", "cubic", "area", "linear"])
def test_the_engines_agree_on_every_interpolation(interpolation, monkeypatch):
    monkeypatch.setattr("segrecord.pipeline.render.bands._STRIPE_VALUES", 3000)
    for seed in range(15):
        rng = np.random.default_rng(seed)
        steps = ["flip", {"scale": {"ratio": [0.2, 2.5], "interpolation": interpolation}}, "rot90", *END]
        for fused, plain in both(
            random_records(rng, "semantic", 6, "int16"), steps, seed=seed, output=FLOATS
        ):
            assert difference(fused, plain, (seed, steps)).max() <= 2e-4, (seed, steps)


IMAGE = (
    np.random.default_rng(0).normal([900, -20, 30000, 5, 0], [100, 4, 9000, 1, 0], (140, 150, 5)).astype("f4")
)
WHOLE = [pad(150, 140)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mirrored_crop_holds_the_chosen_bands_normalised_by_the_data(engine):
    steps = [{"center_crop": {"width": 100, "height": 90}}, {"flip": {"prob": 1}}, pad(104, 90)]
    sample = first_sample(records_of(IMAGE), steps, engine=engine, output={"bands": [3, 1, 5, 3], **FLOATS})
    chosen = np.float64(IMAGE[..., [2, 0, 4, 2]])
    expected = (chosen - chosen.mean((0, 1))) / np.maximum(chosen.std((0, 1)), 1e-9)
    np.testing.assert_allclose(hwc(sample)[:, :100], expected[25:115, 25:125][:, ::-1], atol=1e-5)
    assert not hwc(sample)[:, 100:].any()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "steps", [WHOLE, [{"resize": {"width": 300, "height": 280}}]], ids=["placed", "resized"]
)
def test_no_data_becomes_zero_and_no_value_overflows(engine, steps):
    image = IMAGE.copy()
    image[:10], image[10:20], image[20:30], image[30:40], image[99, :2] = (
        np.nan,
        -np.inf,
        -3e38,
        -1,
        [[9e29], [-9e29]],
    )
    output = {"dtype": "float16", "mean": [900, -20, 30000, 5, 0], "std": 10}
    pixels = hwc(first_sample(records_of(image, no_data=(-1.0,) * 5), steps, engine=engine, output=output))
    zoom = len(pixels) // 140
    assert not pixels[: 39 * zoom].any() and pixels[41 * zoom].any()
    assert np.isfinite(pixels).all() and (pixels.min(), pixels.max()) == (-65504, 65504)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "image", [IMAGE[..., :4], noise(np.random.default_rng(0), 140, 150) // 2 + 64], ids=["bands", "rgb"]
)
def test_band_jitter_gives_each_band_a_contrast_and_a_brightness_of_its_own(engine, image):
    records, output = records_of(image), {"mean": "auto", "std": "auto", **FLOATS}
    before, drawn = first_sample(records, WHOLE, output=output)["image"], []
    for seed in range(12):
        steps = [{"band_jitter": {"brightness": 0.3, "contrast": [0.7, 1.1]}}, pad(160, 140)]
        after = first_sample(records, steps, engine=engine, output=output, seed=seed)["image"]
        assert np.ptp(after[..., 150:], axis=(1, 2)).max() == 0
        for old, new in zip(before, after[..., :150]):
            drawn.append(np.polyfit(old.ravel(), new.ravel(), 1))
            assert np.abs(np.polyval(drawn[-1], old) - new).max() < (0.02 if image.dtype == "u1" else 1e-4)
    gains, shifts = np.transpose(drawn)
    assert (
        0.699 < gains.min() < 0.75 and 1.05 < gains.max() < 1.101 and len(set(gains.round(5))) == len(gains)
    )
    assert -0.301 < shifts.min() < -0.2 and 0.2 < shifts.max() < 0.301


@pytest.mark.parametrize("engine", ENGINES)
def test_a_color_is_in_the_stored_units_and_a_blur_is_the_mean_of_a_square(engine):
    steps = [
        {"blur": {"prob": 1, "size": [3, 3]}},
        pad(151, 140, color=[1, -2, 3.5, 4, 5]),
        pad(152, 140, color=-9),
    ]
    pixels = hwc(first_sample(records_of(IMAGE), steps, engine=engine, output=UNCHANGED))
    assert pixels[0, 150:].tolist() == [[1, -2, 3.5, 4, 5], [-9] * 5]
    np.testing.assert_allclose(pixels[7, 9], IMAGE[6:9, 8:11].mean((0, 1)), rtol=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("bands", [[2], [3, 1], [1, 2, 3, 1]])
def test_bands_can_be_chosen_from_rgb(engine, bands):
    image, order = noise(np.random.default_rng(0), 20, 30), np.subtract(bands, 1)
    mean, std = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])[:, order]
    for steps in ([pad(32, 20)], [{"blur": {"prob": 1, "size": [1, 1]}}, pad(32, 20)]):
        sample = first_sample([make_record(image)], steps, engine=engine, output={"bands": bands, **FLOATS})
        np.testing.assert_allclose(
            hwc(sample), (np.pad(image, [(0, 0), (0, 2), (0, 0)])[..., order] - mean) / std, atol=1e-5
        )


def ratio(sample, rng):
    assert sample.image.dtype == np.int16
    return sample.replace(
        image=np.dstack([sample.image[..., 0] / sample.image[..., 2], sample.image[..., 1:]])
    )


def mirror(sample, rng):
    return sample.replace(image=sample.image[:, ::-1])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_users_step_sees_all_stored_bands_and_may_return_floats(engine):
    image = IMAGE[..., :4].clip(-99, 32000).astype(np.int16)
    image[5, 5] = 1, 0, 0, 0
    options = {"engine": engine, "output": {"bands": [1], **UNCHANGED}, "mode": "eval"}
    with np.errstate(divide="ignore"):
        sample = first_sample(records_of(image), [f"{__name__}:ratio", *WHOLE], **options)
        np.testing.assert_allclose(
            sample["image"][0], np.nan_to_num(image[..., 0] / image[..., 2], posinf=0), 1e-6
        )
    with pytest.raises(ConfigError, match="moves the pixels"):
        first_sample(records_of(image), [f"{__name__}:mirror", *WHOLE], **options)


@pytest.mark.parametrize(
    ("step", "output", "message"),
    [
        *(
            (name, {}, f"the step {name} changes the colors of 8-bit RGB.*band_jitter")
            for name in ("hsv", "photometric", "ssd_color")
        ),
        (pad(9, 9, color=[0, 0, 0]), {}, "color must be one number, or one for each of 5 bands of float32"),
        ("flip", {"bands": [6]}, "output.bands: the records hold 5 bands of float32, and no band 6"),
        ("flip", {"mean": [1, 2, 3]}, "output.mean: it has 3 values, and a batch has 5 bands"),
        ("flip", {"channels": "bgr"}, "bgr is for 8-bit RGB"),
        ("flip", {"dtype": "uint8"}, "uint8 cannot hold"),
    ],
)
def test_what_does_not_suit_the_bands_is_refused_by_name(step, output, message):
    with pytest.raises(ConfigError, match=message):
        first_sample(records_of(IMAGE), [step, *WHOLE], output={**FLOATS, **output})


def written(folder, split, images):
    samples = (
        {"key": n, "image": image, "label_map": np.eye(140, 150, dtype="u1")}
        for n, image in enumerate(images)
    )
    segrecord.write(samples, folder, split=split, classes=["a", "b"])
    return str(folder)


def first_image(mode, **keys):
    config = segrecord.load_config(
        {"batch_size": 1, "train": {"steps": WHOLE}, "eval": {"steps": WHOLE}, **keys}
    )
    return hwc(next(iter(segrecord.create_loader(config, mode))))[0]


@pytest.mark.parametrize("is_rgb", [False, True])
def test_evaluation_is_normalised_by_all_training_sets_and_not_by_itself(tmp_path, is_rgb):
    image = noise(np.random.default_rng(0), 140, 150) // 4 if is_rgb else IMAGE[..., :4]
    sets = [
        written(tmp_path / "a", "train", [image, image * 2]),
        written(tmp_path / "b", "train", [image + 50]),
    ]
    written(tmp_path / "a", "val", [image * 3])
    output = {"mean": "auto", "std": "auto", **FLOATS} if is_rgb else FLOATS
    training = np.float64([image, image * 2, image + 50])
    expected = (image * 3 - training.mean((0, 1, 2))) / training.std((0, 1, 2))
    np.testing.assert_allclose(first_image("eval", records=sets, output=output), expected, atol=1e-4)


def test_sets_and_splits_of_other_bands_and_levels_that_overflow_are_refused(tmp_path):
    one, other = written(tmp_path / "a", "train", [IMAGE]), written(tmp_path / "b", "train", [IMAGE[..., :4]])
    with pytest.raises(ConfigError, match=r"holds 5 bands of float32, but .* holds 4 bands"):
        first_image("train", records=[one, other])
    written(tmp_path / "a", "val", [IMAGE[..., :2]])
    with pytest.raises(ConfigError, match="holds 2 bands of float32, but the images for training hold 5"):
        first_image("eval", records=one)
    with pytest.raises(
        ConfigError, match=r"output.std is too small for float16 and this mean, as pixels run from"
    ):
        first_image("train", records=one, output={"mean": 0, "std": 0.5})


def test_the_cache_gives_the_same_batches(tmp_path):
    records = written(tmp_path, "train", [IMAGE])
    keys = {
        "records": records,
        "train": {"steps": [{"crop": {"width": 50, "height": 60}}]},
        "output": {"bands": [4, 1]},
    }
    assert np.array_equal(first_image("train", **keys), first_image("train", cache_mb=9, **keys))
