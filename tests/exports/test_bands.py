"""An export holds every band as it is stored, or is refused."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import segrecord
from tests import coco_sets
from tests.conftest import unavailable
from tests.inspection import band_sets

TASKS = {"coco": "instance", "yolo": "instance", "modelzoo": "instance"}
FORMS = [(1, "uint16"), (2, "float32"), (3, "int16"), (4, "uint8"), (13, "float64")]


def exported(run, records, to):
    result = run("export", records, records.with_name("out"), "--to", to)
    assert result.status == 0, result.err
    return sorted(records.with_name("out").rglob("*.tif")), result.err


def converted_again(tmp_path):
    segrecord.convert(tmp_path / "out", tmp_path / "again", workers=1)
    return segrecord.open(tmp_path / "again/train")


@pytest.mark.parametrize(
    ("to", "bands", "dtype"),
    [
        *((to, *form) for to in ("coco", "folders") for form in FORMS),
        *(("yolo", n, "uint8") for n in (2, 4, 13)),
    ],
)
def test_every_band_converts_back(run, tmp_path, to, bands, dtype):
    images = band_sets.images(bands, dtype)
    files, _ = exported(run, band_sets.written(tmp_path / "records", images, TASKS.get(to, "semantic")), to)
    read = np.array([np.atleast_3d(tifffile.imread(file)) for file in files])
    assert read.dtype == dtype and np.array_equal(np.moveaxis(read, 1, 3) if to == "yolo" else read, images)
    again = np.array([sample.image for sample in converted_again(tmp_path)])
    assert again.dtype == dtype and np.array_equal(again, images)


def geotiff_records(tmp_path, image, no_data, task):
    band_sets.geotiff(tmp_path / "source/images/a.tif", image, no_data)
    if task == "instance":
        coco_sets.put(tmp_path / "source/labels/a.txt", b"0 0.1 0.1 0.5 0.1 0.5 0.5\n")
        coco_sets.put(tmp_path / "source/data.yaml", b"train: images\nnames: [water]\n")
    else:
        coco_sets.put(
            tmp_path / "source/masks/a.png", coco_sets.encoded(band_sets.mask(image).view("u1"), "PNG")
        )
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1)
    return tmp_path / "records"


@pytest.mark.parametrize(
    ("to", "bands", "dtype", "no_data"),
    [
        ("folders", 5, "int16", -1),
        ("folders", 3, "uint8", None),
        ("coco", 2, "float32", -9999),
        ("coco", 3, "uint8", None),
        ("yolo", 5, "uint8", 0),
    ],
)
def test_gdal_finds_the_place_and_the_value_for_no_data(run, tmp_path, to, bands, dtype, no_data):
    try:
        import rasterio
    except ImportError:
        unavailable("the package rasterio")
    image = band_sets.images(bands, dtype)[0]
    image[:4] = no_data or 0
    (file,), _ = exported(run, geotiff_records(tmp_path, image, no_data, TASKS.get(to)), to)
    with rasterio.open(file) as ours, rasterio.open(tmp_path / "source/images/a.tif") as theirs:
        assert (ours.crs.to_epsg(), ours.transform, ours.nodata) == (32630, theirs.transform, no_data)
        assert np.array_equal(ours.read(), theirs.read()[: 1 if to == "yolo" else None])


@pytest.mark.parametrize(("clash", "declared"), [(5, "0"), (0, None)])
def test_bands_with_different_values_for_no_data(run, tmp_path, clash, declared):
    """The first file's 0 can stand for the whole stack, unless the second has a real 0."""
    first, second = band_sets.images(2, "int16")[0], band_sets.images(2, "float32")[1]
    first[:4], second[4:8], second[20, 20] = 0, np.nan, clash
    band_sets.geotiff(tmp_path / "source/one/a.tif", first, 0)
    band_sets.geotiff(tmp_path / "source/two/a.tif", second)
    (tmp_path / "source/masks").mkdir()
    Image.fromarray(band_sets.mask(first).view("u1")).save(tmp_path / "source/masks/a.png")
    patterns = {"images": ["one/{n}.tif", "two/{n}.tif"], "masks": "masks/{n}.png"}
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1, **patterns)
    (file,), notes = exported(run, tmp_path / "records", "folders")
    with tifffile.TiffFile(file) as tiff:
        assert tiff.pages[0].tags.valueof(42113) == declared
        assert np.array_equal(tiff.asarray(), np.dstack([first, second]), equal_nan=True)
    assert ("declare no value for no data" in notes) == (declared is None)


def test_coco_names_the_tiff_that_a_deep_png_becomes(run, tmp_path):
    image, document = band_sets.images(1, size=(coco_sets.HEIGHT, coco_sets.WIDTH))[0], coco_sets.document(1)
    document["images"][0]["file_name"] = "a.1.png"
    coco_sets.put(tmp_path / "source/train/a.1.png", coco_sets.encoded(image[..., 0], "PNG"))
    segrecord.convert(coco_sets.write_set(tmp_path / "source", document, 0), tmp_path / "records", workers=1)
    (file,), notes = exported(run, tmp_path / "records", "coco")
    assert file.name == "a.1.tif" and "PNG data" not in notes
    assert np.array_equal(converted_again(tmp_path)[0].image, image)


@pytest.mark.parametrize(
    ("to", "dtype", "instead"),
    [
        ("tfrecord", "uint8", "folders"),
        ("bin", "float32", "folders"),
        ("modelzoo", "uint8", "coco or yolo"),
        ("yolo", "uint16", "coco"),
    ],
)
def test_a_format_that_cannot_hold_the_bands_writes_nothing(run, tmp_path, to, dtype, instead):
    records = band_sets.written(tmp_path / "records", band_sets.images(4, dtype), TASKS.get(to, "semantic"))
    result = run("export", records, tmp_path / "out", "--to", to)
    assert result.status and not (tmp_path / "out").exists()
    assert all(part in result.err for part in (f"--to {to} ", f"4 bands of {dtype}", f"Use --to {instead},"))


def test_a_real_chip_converts_back(run, shared, tmp_path):
    image = band_sets.chip(shared, tmp_path / "records")
    exported(run, tmp_path / "records", "folders")
    assert np.array_equal(converted_again(tmp_path)[0].image, image)
