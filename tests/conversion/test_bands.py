"""Images of any bands and type are stored whole. The arrays that were saved are the oracle."""

import io
import itertools
import json
import shutil

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import segrecord
from segrecord.conversion import scenes
from segrecord.core.errors import DataError, Stop
from segrecord.formats import windows
from segrecord.store import codecs
from tests.coco_sets import converted, encoded, problems, put, write_set
from tests.store.test_format import read_as_documented

HEIGHT, WIDTH = 150, 135
LABELS = np.tri(HEIGHT, WIDTH, dtype=np.uint8)
TYPES = ["uint8", "int8", "uint16", "int16", "float32", "int32", "float64"]


def values(count, dtype="uint16", seed=0, size=(HEIGHT, WIDTH)):
    """A smooth ramp above, and below it noise over the type's whole range."""
    rng, shape = np.random.default_rng(seed), (*size, count)
    if np.dtype(dtype).kind == "f":
        image = (rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape)).astype(dtype)
    else:
        image = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    image[:70] = np.indices(shape).sum(axis=0)[:70] % 100
    return image


def tiff(image, planar=False, no_data=None, **options):
    file, order = io.BytesIO(), "separate" if planar else "contig"
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data), True)]
    options = {"photometric": "minisblack", "planarconfig": order if image.shape[2] > 1 else None, **options}
    image = image[..., 0] if image.shape[2] == 1 else image.transpose(2, 0, 1) if planar else image
    tifffile.imwrite(file, image, extratags=tags, **options)
    return file.getvalue()


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def dataset(folder, files):
    """`files` has the bytes of each image under its path. Those in images/ get a mask."""
    for name, data in files.items():
        put(folder / name, data)
        if name.startswith("images/"):
            put(folder / f"masks/{name[7:].rpartition('.')[0]}.png", encoded(LABELS, "PNG"))
    return folder


@pytest.fixture
def convert(tmp_path):
    def convert(files, **options):
        shutil.rmtree(tmp_path / "source", ignore_errors=True)
        files = files if isinstance(files, dict) else {"images/a.tif": files}
        source = dataset(tmp_path / "source", files)
        return segrecord.open(converted(source, tmp_path / "out", overwrite=True, **options))

    return convert


def assert_same(image, expected):
    assert (image.dtype, image.shape) == (expected.dtype, expected.shape)
    assert image.tobytes() == expected.tobytes()


FILES = {
    "interleaved": tiff,
    "planar": lambda image: tiff(image, planar=True),
    "big-endian": lambda image: tiff(image, byteorder=">"),
    "big-endian, deflated strips": lambda image: tiff(
        image, byteorder=">", compression="zlib", rowsperstrip=7
    ),
    "tiles, lzw, predictor": lambda image: tiff(image, tile=(48, 32), compression="lzw", predictor=True),
    "planar tiles, zstd": lambda image: tiff(image, planar=True, tile=(80, 112), compression="zstd"),
    "bigtiff, packbits": lambda image: tiff(image, bigtiff=True, compression="packbits"),
    "pages": lambda image: saved(tifffile.imwrite, image.transpose(2, 0, 1), photometric="minisblack"),
    "bare array in a tiff": lambda image: saved(tifffile.imwrite, image),
    "array with named axes": lambda image: saved(tifffile.imwrite, image, metadata={"axes": "YXC"}),
    "one page listed": lambda image: saved(tifffile.imwrite, image.transpose(2, 0, 1), truncate=True),
    "volume": lambda image: saved(
        tifffile.imwrite, image.transpose(2, 0, 1), volumetric=True, tile=(2, 16, 16)
    ),
    "npy of a batch": lambda image: saved(np.save, image[None]),
    "npy": lambda image: saved(np.save, image),
    "npy, bands first": lambda image: saved(np.save, image.transpose(2, 0, 1).copy()),
    "npy, fortran": lambda image: saved(np.save, np.asfortranarray(image)),
    "npy, big-endian": lambda image: saved(np.save, image.astype(image.dtype.newbyteorder(">"))),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_and_type_reads_back_exactly(convert, monkeypatch, name):
    monkeypatch.setattr(scenes, "_WINDOW_BYTES", 1)  # so that windows cut across the file's own tiles
    for number, dtype in enumerate(TYPES):
        image = values(5 + 2 * number, dtype, number)
        records = convert({f"images/a.{'npy' if 'npy' in name else 'tif'}": FILES[name](image)})
        assert_same(records[0].image, image)
        assert np.array_equal(records[0].label_map, LABELS)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_16_bit_png_or_tiff_keeps_all_its_bands(convert, count):
    image = values(count)
    assert_same(convert({"images/a.png": imagecodecs.png_encode(image)})[0].image, image)
    assert_same(convert(tiff(image), keep_bytes=True)[0].image, image)


@pytest.mark.parametrize(
    "options",
    [
        {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True},
        {"interleave": "band", "compress": "deflate", "predictor": 2},
        {"driver": "COG", "blocksize": 128, "compress": "lerc_zstd"},
    ],
)
def test_files_that_gdal_wrote_keep_their_values_and_tags(convert, by_gdal, options):
    image = values(6, "int16")
    image[:64, :64] = -7
    records = convert(by_gdal(image, nodata=-7, **options))
    assert_same(records[0].image, image)
    assert records.record(0).no_data == (-7,) * 6 and "33550" in records.record(0).georeference


def test_imagej_stacks_read_whole_even_if_only_the_first_page_is_listed(convert):
    image = values(6)
    for truncate in (False, True):
        data = saved(tifffile.imwrite, image.transpose(2, 0, 1), imagej=True, truncate=truncate)
        assert_same(convert(data)[0].image, image)


def test_every_bit_of_a_float_is_kept(convert):
    image = np.resize(np.uint32([0, 2**31, 0x7FC00001, 0xFF800000, 1, 0x4F000000]), (HEIGHT, WIDTH, 2)).view(
        "f4"
    )
    image[:64, :, 1] = [-0.0, 3, -(2.0**31)] * 45
    assert_same(convert(tiff(image))[0].image, image)


def test_bands_up_to_the_limit_are_stored_and_more_are_refused(convert):
    image = values(1025, "uint8", size=(HEIGHT, WIDTH))
    assert_same(convert({"images/a.npy": saved(np.save, image[..., :1024])})[0].image, image[..., :1024])
    with pytest.raises(DataError, match=r"a.npy: .*1,025 bands, and the limit is 1,024"):
        convert({"images/a.npy": saved(np.save, image)})


BAD_FILES = {
    "cut npy": (saved(np.save, values(4))[:-9], "truncated"),
    "pickled npy": (saved(np.save, np.full((HEIGHT, WIDTH), None)), "holds object|truncated"),
    "complex": (tiff(values(2, "float32").astype("complex64")), "holds complex64"),
    "four axes": (saved(np.save, np.stack([values(4)] * 2)), r"shape \(2, 150, 135, 4\)"),
    "cut tiles": (tiff(values(4), tile=(32, 32), compression="zlib")[:-4000], "damaged or truncated"),
    "other size": (tiff(values(4)[1:]), "the image is 135x149"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_and_can_be_skipped(convert, name):
    data, cause = BAD_FILES[name]
    files = {"images/a.tif": tiff(values(4)), "images/b.tif": data}
    with pytest.raises(DataError, match=rf"b\.(tif|png): image b: .*({cause})"):
        convert(files)
    assert convert(files, on_error="skip").column("key") == ["a"]


def test_options_reduce_only_what_they_name(convert):
    image = values(6) >> 4
    assert_same(convert(tiff(image), bands=[6, 2])[0].image, image[..., [5, 1]])
    assert_same(
        convert(tiff(image), white_level=4080)[0].image, np.rint(image.clip(0, 4080) / 16).astype("u1")
    )


def test_images_that_differ_in_bands_or_type_stop_before_any_work(convert, tmp_path):
    files = {f"images/{name}.tif": tiff(values(5)) for name in "abc"}
    with pytest.raises(
        DataError, match=r"z.tif: .*5 bands of int16, but 3 of the 4 images have 5 bands of uint16"
    ):
        convert({**files, "images/z.tif": tiff(values(5, "int16"))}, on_error="skip")
    assert not (tmp_path / "out").exists()
    with pytest.raises(Stop, match="--bands 1,2,3,4: "):
        convert({**files, "images/z.tif": tiff(values(4))})
    assert_same(
        convert({**files, "images/z.tif": tiff(values(4))}, bands=[1, 2, 3, 4])[0].image, values(5)[..., :4]
    )


def statistics_of(records):
    return [
        (band.pixels, band.mean, band.std, band.min, band.max) for band in records.manifest.band_statistics
    ]


def by_numpy(*bands):
    return [
        pytest.approx((band.size, band.mean(), band.std(), band.min(), band.max()))
        for band in map(np.float64, bands)
    ]


def test_statistics_leave_out_nan_and_no_data_and_add_up_over_shards(convert):
    images = np.random.default_rng(0).normal([1e7, -20], [2, 5], (3, HEIGHT, WIDTH, 2)).astype("f4")
    usable = np.ones(images.shape, bool)
    for number, filler in enumerate([np.nan, -np.inf, -3.4028235e38, 0.1]):
        (
            images[number % 3, 10 * number :][:7, :, number % 2],
            usable[number % 3, 10 * number :][:7, :, number % 2],
        ) = filler, False
    files = {f"images/{n}.tif": tiff(image, no_data=0.1) for n, image in enumerate(images)}
    expected = by_numpy(*(images[..., band][usable[..., band]] for band in range(2)))
    assert statistics_of(convert(files, shard_rows=2)) == expected


def test_a_usual_filler_is_no_data_only_far_below_the_rest_and_a_flag_decides(convert):
    land = np.random.default_rng(0).integers(-400, 3000, (HEIGHT, WIDTH, 2), np.int16)
    land[:9], land[99, 99, 1] = -9999, -9000
    assert statistics_of(convert(tiff(land))) == by_numpy(land[9:, :, 0], land[..., 1])
    assert statistics_of(convert(tiff(land), no_data=-9999)) == by_numpy(land[9:, :, 0], land[9:, :, 1])
    assert statistics_of(convert(tiff(land, no_data=-9999), no_data="none")) == by_numpy(
        land[..., 0], land[..., 1]
    )


RGB, DEPTH = values(3, "uint8"), values(1)


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        ("uint8", "uint16", "uint16"),
        ("uint8", "int8", "int16"),
        ("int16", "uint16", "float32"),
        ("int16", "float32", "float32"),
        ("int32", "float32", "float64"),
    ],
)
def test_a_stack_has_a_type_that_holds_all_its_parts(convert, first, second, dtype):
    parts = values(5, first), values(2, second)
    files = {"images/a.tif": tiff(parts[0], tile=(32, 32)), "more/a.npy": saved(np.save, parts[1])}
    image = convert(files, images=["images", "more"])[0].image
    assert image.dtype == dtype and np.array_equal(image, np.dstack(parts).astype("f8"))


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (("{}/rgb/{}.png", "{}/depth/{}.png", "{}/labels/{}.png"), None),
        (("{}/{}.png", "{}/{}_depth.png", "{}/{}_gt.png"), None),
        (("{}/rgb/{}.png", "depth/{}/{}.png", "{}/labels/{}.png"), "--bands=4,1"),
    ],
)
def test_patterns_stack_files_by_their_fields(tmp_path, run, names, flags):
    for shift, (split, key) in enumerate([("train", "1"), ("train", "10"), ("val", "1")]):
        for name, image in zip(names, (RGB, DEPTH[..., 0] + shift, LABELS)):
            put(tmp_path / "source" / name.format(split, key), imagecodecs.png_encode(image))
    rgb, depth, masks = (name.format("{split}", "{n}") for name in names)
    words = "--images", rgb, "--images", depth, "--masks", masks, *([flags] if flags else [])
    assert run("convert", tmp_path / "source", tmp_path / "out", *words).status == 0
    samples = [*segrecord.open(tmp_path / "out/train"), *segrecord.open(tmp_path / "out/val")]
    assert [sample.key for sample in samples] == ["1", "10", "1"]
    for shift, sample in enumerate(samples):
        assert_same(sample.image, np.dstack([RGB, DEPTH + shift])[..., [3, 0] if flags else slice(None)])


def test_folders_stack_by_name_in_any_format_and_a_gray_photo_counts_as_color(tmp_path):
    source = write_set(tmp_path / "source")
    put(source / "train/2.jpg", encoded(RGB[:30, :40, 0]))
    for number in (1, 2, 3):
        put(source / f"thermal/{number}_ir.png", imagecodecs.png_encode(DEPTH[:30, :40] * number))
    records = segrecord.open(
        converted(source, tmp_path / "out", images=[source / "train", source / "thermal"])
    )
    for number, sample in enumerate(records, 1):
        photo = cv2.imread(str(source / f"train/{number}.jpg"))[..., ::-1]
        assert_same(sample.image, np.dstack([photo, DEPTH[:30, :40] * number]))
    assert len(records) == 3 and len(records[0].masks)


def test_a_stack_with_a_missing_or_unfitting_file_is_an_error_that_names_it(convert, tmp_path):
    files = {f"images/{name}.png": encoded(RGB, "PNG") for name in "abcd"}
    files |= {"depth/a.tif": tiff(DEPTH), "depth/b.tif": tiff(DEPTH[::2]), "depth/c.tif": tiff(DEPTH)[:999]}
    assert convert(files, images=["images", "depth"], on_error="skip").column("key") == ["a"]
    told = {problem["file"][-11:]: problem["cause"] for problem in problems(tmp_path / "out/train")}
    assert told.keys() == {"depth/b.tif", "depth/c.tif", "mages/d.png"}
    assert "135x75, but b.png is 135x150" in told["depth/b.tif"] and "no file in" in told["mages/d.png"]


def test_a_change_to_a_further_file_is_another_conversion(convert, tmp_path):
    convert({"images/a.png": encoded(RGB, "PNG"), "depth/a.tif": tiff(DEPTH)}, images=["images", "depth"])
    put(tmp_path / "source/depth/a.tif", tiff(DEPTH + 1, compression="zlib"))
    with pytest.raises(segrecord.Error, match="another source or other options"):
        converted(tmp_path / "source", tmp_path / "out", images=["images", "depth"])


def test_arrays_may_be_masks(tmp_path):
    arrays = {"images/a.npy": saved(np.save, values(7)), "masks/a.npy": saved(np.save, LABELS.astype("i8"))}
    for name, data in arrays.items():
        put(tmp_path / "arrays" / name, data)
    assert np.array_equal(
        segrecord.open(converted(tmp_path / "arrays", tmp_path / "of-arrays"))[0].label_map, LABELS
    )


def test_write_takes_arrays_of_any_bands_and_holds_all_to_the_first(tmp_path):
    def samples(*images):
        return ({"key": n, "image": image, "label_map": LABELS} for n, image in enumerate(images))

    images = [values(9, "int16", seed) for seed in range(3)]
    segrecord.write(samples("absent.tif", *images), tmp_path / "a", classes=["a", "b"], on_error="skip")
    for sample, image in zip(segrecord.open(tmp_path / "a"), images):
        assert_same(sample.image, image)
    assert len(segrecord.open(tmp_path / "a")) == 3
    with pytest.raises(
        DataError, match="image 1: it has 8-bit RGB, but the other images have 9 bands of int16"
    ):
        segrecord.write(samples(images[0], RGB), tmp_path / "b", classes=["a", "b"], on_error="skip")


def test_a_large_scene_is_never_read_whole(convert, monkeypatch):
    image, reads, array_at = values(13), [], windows.array_at
    monkeypatch.setattr(scenes, "_WINDOW_BYTES", 1)
    monkeypatch.setattr(windows, "array_at", lambda *given: reads.append(array_at(*given)) or reads[-1])
    for name in ("planar", "interleaved", "npy", "tiles, lzw, predictor", "bare array in a tiff"):
        reads.clear()
        assert_same(convert(FILES[name](image))[0].image, image)
        assert 0 < max(read.nbytes for read in reads) < image.nbytes / 2


class TestFilesOfTiles:
    """Scenes that no row has room for. The threshold is lowered, so that small ones count."""

    IMAGES = tuple(values(4, seed=seed) for seed in range(4))

    @pytest.fixture
    def source(self, tmp_path, monkeypatch):
        monkeypatch.setattr(scenes, "_MOST_IN_A_ROW", 1000)
        return dataset(
            tmp_path / "source", {f"images/{n}.tif": tiff(image) for n, image in enumerate(self.IMAGES)}
        )

    def test_they_read_back_in_every_way_and_hold_nothing_of_a_skipped_image(self, source, tmp_path):
        whole = converted(source, tmp_path / "whole", shard_rows=1)
        put(source / "masks/1.png", encoded(LABELS[1:], "PNG"))
        put(source / "images/2.tif", tiff(self.IMAGES[2])[:-999])
        records = segrecord.open(converted(source, tmp_path / "out", on_error="skip"))
        rows = records.to_minddataset(shuffle=False).create_dict_iterator(num_epochs=1, output_numpy=True)
        for number, sample, row in zip((0, 3), records, rows):
            assert_same(sample.image, self.IMAGES[number])
            assert_same(row["image"], self.IMAGES[number])
        expected = b"".join((whole / f"shard-0000{n}.mindrecord.tiles").read_bytes() for n in (0, 3))
        assert (tmp_path / "out/train/shard-00000.mindrecord.tiles").read_bytes() == expected

    @pytest.mark.parametrize("damage", ["flipped", "cut", "missing"])
    def test_damage_is_an_error_that_names_the_file(self, source, tmp_path, run, damage):
        file = converted(source, tmp_path / "out") / "shard-00000.mindrecord.tiles"
        data = bytearray(file.read_bytes())
        data[-50] ^= 1
        file.unlink() if damage == "missing" else file.write_bytes(data[:-1] if damage == "cut" else data)
        with pytest.raises(DataError, match=r"mindrecord\.tiles is damaged"):
            codecs.decode_image(segrecord.open(tmp_path / "out").record(3))
        assert "mindrecord.tiles is damaged" in run("verify", tmp_path / "out").err

    def test_a_failed_run_resumes_and_overwriting_leaves_none_behind(self, source, tmp_path):
        put(source / "images/3.tif", b"II*\0")
        with pytest.raises(DataError):
            converted(source, tmp_path / "out", shard_rows=1)
        waiting = [tmp_path / f"out/train/.unfinished/shard-0000{n}.mindrecord.tiles" for n in (0, 1)]
        written = waiting[0].stat().st_mtime_ns
        waiting[1].write_bytes(waiting[1].read_bytes()[::-1])
        put(source / "images/3.tif", tiff(self.IMAGES[3]))
        split = converted(source, tmp_path / "out", shard_rows=1)
        assert (split / waiting[0].name).stat().st_mtime_ns == written
        assert all(map(np.array_equal, (sample.image for sample in segrecord.open(split)), self.IMAGES))
        converted(source, tmp_path / "out", overwrite=True, bands=[1, 2, 3], white_level=65535)
        assert not list(split.glob("*.tiles"))

    def test_a_dry_run_writes_none(self, source, tmp_path, run):
        assert "4 images" in run("convert", source, tmp_path / "out", "--dry-run").out
        assert not list(tmp_path.rglob("*.tiles"))

    def test_rgb_that_outgrows_a_row_is_still_rgb(self, source, tmp_path, monkeypatch):
        monkeypatch.setattr("segrecord.conversion.images._MOST_TILE_BYTES", 1000)
        split = converted(source, tmp_path / "out", bands=[3, 2, 1], white_level=65535)
        assert json.loads((split / "manifest.json").read_bytes())["bands"] == [3, "uint8"]
        assert_same(segrecord.open(split)[2].image, np.rint(self.IMAGES[2][..., 2::-1] / 257).astype("u1"))
        assert list(split.glob("*.tiles"))


@pytest.mark.parametrize("parts", [["S2"], ["S1"], ["S2", "S1"]])
def test_the_real_chip_reads_back_as_tifffile_reads_it(shared, tmp_path, parts):
    source = shared / "data/sen1floods11"
    images = [f"{part}/{{n}}_{part}Hand.tif" for part in parts]
    split = converted(source, tmp_path / "out", images=images, masks="Labels/{n}_LabelHand.tif")
    *planes, labels = (tifffile.imread(next((source / part).glob("*.tif"))) for part in (*parts, "Labels"))
    sample = segrecord.open(split)[0]
    assert_same(sample.image, np.concatenate(planes).transpose(1, 2, 0))
    assert np.array_equal(sample.label_map, np.where(labels < 0, 255, labels))


@pytest.mark.parametrize("dtype", TYPES)
def test_the_program_in_the_docs_reads_any_bands(convert, tmp_path, dtype):
    image = values(6, dtype)
    convert(tiff(image))
    assert_same(read_as_documented(tmp_path / "out/train")[0][1], image)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_any_window_of_any_bands_decodes_alone(convert, dtype):
    image, rng = values(20, dtype), np.random.default_rng(0)
    record = convert(tiff(image)).record(0)
    for _ in range(40):
        (x0, x1), (y0, y1) = (
            sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (WIDTH, HEIGHT)
        )
        chosen = rng.integers(20, size=3)
        planes = codecs.band_part(record, (x0, y0, x1, y1), chosen).pixels
        assert_same(planes.transpose(1, 2, 0), image[y0:y1, x0:x1, chosen])


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["last", "first"])
def test_a_cube_with_more_bands_than_rows_takes_its_axes_from_the_labelled_images(convert, tmp_path, axes):
    cube = values(200, "uint8")
    files = {f"images/{name}.npy": saved(np.save, cube.transpose(axes).copy()) for name in "ab"}
    (dataset(tmp_path / "cubes", files) / "masks/b.png").unlink()
    split = converted(tmp_path / "cubes", tmp_path / "out", no_mask="unlabelled")
    assert_same(segrecord.open(split)[1].image, cube)
    sample = {"key": 1, "image": tmp_path / "cubes/images/b.npy", "label_map": None}
    with pytest.raises(DataError, match="nothing tells which axis holds the bands"):
        segrecord.write([sample], tmp_path / "alone", classes=["a"])


@pytest.fixture
def by_gdal(tmp_path):
    rasterio = pytest.importorskip("rasterio")

    def by_gdal(image, left=5, mask=None, driver="GTiff", **options):
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, left, 0, -10, 9)}
        shape = dict(zip(("height", "width", "count"), image.shape))
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            rasterio.open(
                tmp_path / "gdal.tif", "w", driver, dtype=image.dtype, **shape, **place, **options
            ) as file,
        ):
            file.write(image.transpose(2, 0, 1))
            if mask is not None:
                file.write_mask(mask)
        return (tmp_path / "gdal.tif").read_bytes()

    return by_gdal


@pytest.mark.parametrize("options", [{}, {"interleave": "band", "tiled": True}])
@pytest.mark.parametrize("count", [1, 2])
def test_lerc_keeps_nan(convert, by_gdal, count, options):
    image = np.float32(values(count))
    image[20:50] = np.nan
    np.testing.assert_array_equal(convert(by_gdal(image, compress="lerc_zstd", **options))[0].image, image)


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "lerc"},
        {"compress": "webp", "webp_lossless": True},
        {"compress": "zstd"},
        {"nbits": 6},
        {"sparse_ok": True},
        {"sparse_ok": True, "compress": "deflate"},
    ],
    ids=str,
)
def test_rgb_that_pillow_cannot_read_is_read_all_the_same(convert, by_gdal, options):
    image = RGB // 4
    image[:64, :64] = 0
    assert_same(convert(by_gdal(image, tiled=True, blockxsize=32, blockysize=32, **options))[0].image, image)


def test_the_value_under_gdals_mask_is_no_data_and_many_values_are_a_stop(convert, by_gdal):
    image, valid = values(2) | 1, np.ones((HEIGHT, WIDTH), bool)
    valid[100:] = False
    with pytest.raises(Stop, match=r"(?s)a\.tif: its mask marks pixels of many values.*--no-data none"):
        convert(by_gdal(image, mask=valid))
    assert_same(convert(by_gdal(image, mask=valid), no_data="none")[0].image, image)
    image[100:] = 0
    assert statistics_of(convert(by_gdal(image, mask=valid))) == by_numpy(
        image[:100, :, 0], image[:100, :, 1]
    )


def test_infrared_that_is_marked_as_alpha_is_a_stop_however_wide_the_collar(convert, by_gdal):
    image = values(4, "uint8")
    image[:110] = 0
    with pytest.raises(Stop, match="its alpha band holds a picture"):
        convert(by_gdal(image))


def test_geotiffs_of_different_places_are_not_stacked(convert, by_gdal):
    files = {"images/a.tif": by_gdal(DEPTH), "more/a.tif": by_gdal(DEPTH, left=5.01)}
    assert convert(files, images=["images", "more"]).bands == (2, "uint16")
    with pytest.raises(DataError, match=r"more/a\.tif: image a: its georeference is not that of a\.tif"):
        convert({**files, "more/a.tif": by_gdal(DEPTH, left=15)}, images=["images", "more"])


def test_pages_of_other_samples_are_bands_too_and_pages_with_a_palette_are_refused(convert):
    def pages(first, second):
        return saved(first.save, "TIFF", save_all=True, append_images=[second])

    photo = Image.fromarray(RGB)
    assert_same(convert(pages(photo, Image.fromarray(DEPTH[..., 0])))[0].image, np.dstack([RGB, DEPTH]))
    with pytest.raises(DataError, match="several pages, with a palette"):
        convert(pages(photo.quantize(), photo.quantize()))


@pytest.mark.parametrize(
    "stray", ["images/a.npy", "images/gone.npy", "masks/a.npy", "masks/sub/train.cache.npy"]
)
def test_arrays_beside_pictures_count_only_where_a_pattern_names_them(tmp_path, stray):
    source = dataset(tmp_path / "source", {"images/a.png": encoded(RGB, "PNG")})
    put(source / stray, saved(np.save, DEPTH))
    (sample,) = segrecord.open(converted(source, tmp_path / "out"))
    assert_same(sample.image, RGB)
    if stray == "images/a.npy":
        split = converted(source, tmp_path / "named", images="images/{n}.npy", masks="masks/{n}.png")
        assert_same(segrecord.open(split)[0].image, DEPTH)


def test_the_splits_of_a_folder_take_their_bands_alike(tmp_path):
    for split, name in itertools.product(("train", "val"), "ab"):
        put(tmp_path / f"source/{split}/{name}/1.tif", tiff(values(2)))
        put(tmp_path / f"source/{split}/masks/1.png", encoded(LABELS, "PNG"))
    a, b = "{split}/a/{n}.tif", "{split}/b/{n}.tif"
    options = {"images": [a, b], "masks": "{split}/masks/{n}.png", "bands": [3, 1], "overwrite": True}
    converted(tmp_path / "source", tmp_path / "out", **options)
    converted(tmp_path / "source", tmp_path / "out", splits=["val"], **options)
    for changed, cause in (
        ({"bands": [1, 3]}, "--bands 3,1, and not --bands 1,3"),
        ({"images": [b, a]}, "the --images in the order"),
    ):
        with pytest.raises(segrecord.Error, match=f"the split 'train' of .* was converted with {cause}"):
            converted(tmp_path / "source", tmp_path / "out", splits=["val"], **{**options, **changed})
