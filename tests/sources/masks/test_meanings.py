"""What masks mean: palettes, white, greys, JPEG and EXIF."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from tests.sources.label_sets import convert, palette, problems, refusal, warnings, write

PETS, CRACKS = "background\ncat\ndog", "background\ncrack"
PET_COLORS = "background:0,0,0::\ncat:255,0,0::\ndog:0,255,0::"
RGB = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], np.uint8)


def blocks(first, second, around=0, dtype=np.uint8):
    mask = np.full((48, 64), around, dtype)
    mask[4:20, 4:24], mask[28:44, 36:60] = first, second
    return mask


def disc(scale=1):
    mask = Image.new("L", (64 * scale, 48 * scale))
    ImageDraw.Draw(mask).ellipse([edge * scale for edge in (12, 6, 50, 42)], fill=255)
    return mask


def adaptive(pixels):
    return Image.fromarray(pixels).convert("RGB").convert("P", palette=Image.Palette.ADAPTIVE)


def saved(image, format, **options):
    data = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(data, format, **options)
    return data.getvalue()


def dataset(tmp_path, masks, table=None, ending="png"):
    files = {f"images/{n}.jpg": np.zeros((48, 64, 3), np.uint8) for n in range(len(masks))}
    files |= {f"masks/{n}.{ending}": mask for n, mask in enumerate(masks)}
    return write(tmp_path / "set", files | ({"classes.txt": table} if table else {}))


def check(root, expected, **options):
    records = convert(root, root.parent, **options)["train"]
    assert np.array_equal([sample.label_map for sample in records], expected)
    return records


@pytest.mark.parametrize("ending", ["png", "gif", "bmp", "tif"])
def test_colors_decide_where_each_file_has_its_own_palette(tmp_path, ending):
    drawn = [blocks(1, 2), blocks(0, 2), blocks(1, 1, around=2)]
    root = dataset(tmp_path, [adaptive(RGB[each]) for each in drawn], PET_COLORS, ending)
    assert "--mask-palette indices" in warnings(check(root, drawn))


def test_one_palette_that_differs_is_found_among_many(tmp_path):
    def painted(indices, order):
        image = Image.frombytes("P", (64, 48), np.argsort(order).astype(np.uint8)[indices].tobytes())
        image.putpalette(RGB[order].ravel().tolist())
        return image

    masks = [painted(blocks(1, 2), [0, 1, 2])] * 40
    masks[29] = painted(blocks(1, 2), [0, 2, 1])
    check(dataset(tmp_path, masks, PET_COLORS), [blocks(1, 2)] * 40)


def test_palettes_that_agree_but_contradict_the_table_are_read_by_color(tmp_path):
    mask = adaptive(RGB[blocks(1, 2)])
    root = dataset(tmp_path, [mask, mask], PET_COLORS)
    assert not np.array_equal(mask, blocks(1, 2))
    check(root, [blocks(1, 2)] * 2)
    check(root, [np.array(mask)] * 2, mask_palette="indices")


def test_adaptive_palettes_that_happen_to_agree_do_not_make_black_a_class_in_silence(tmp_path):
    root = dataset(tmp_path, [adaptive(RGB[blocks(1, 1)]), adaptive(RGB[blocks(1, 0)])], CRACKS)
    assert "--mask-palette indices" in refusal(root, tmp_path)
    check(write(root, {"classes.txt": "background:0,0,0\ncrack:255,0,0"}), [blocks(1, 1), blocks(1, 0)])
    root = dataset(tmp_path, [adaptive(RGB[blocks(1, 2)])] * 2, PETS)
    assert "--mask-palette colors" in warnings(convert(root, tmp_path)["train"])


def test_own_palettes_with_no_colors_to_go_by_are_refused(tmp_path):
    root = dataset(tmp_path, [adaptive(RGB[blocks(1, 2)]), adaptive(RGB[blocks(0, 2)])], PETS)
    message = refusal(root, tmp_path)
    assert "labelmap.txt" in message and "--mask-palette indices" in message


@pytest.mark.parametrize(
    ("shown", "table", "drawn"),
    [
        ([blocks(1, 2), blocks(0, 2), blocks(255, 1)], PETS, None),
        ([blocks(1, 2)], PETS, None),
        ([blocks(1, 2)], None, None),
        ([blocks(255, 0)], None, [blocks(1, 0)]),
        ([blocks(255, 0), blocks(0, 255)], CRACKS, [blocks(1, 0), blocks(0, 1)]),
        ([blocks(255, 0), blocks(0, 0)], CRACKS, [blocks(1, 0), blocks(0, 0)]),
        ([blocks(128, 255)], "0 background\n128 cat\n255 dog", [blocks(1, 2)]),
    ],
)
def test_grey_masks_that_were_saved_with_palettes(tmp_path, shown, table, drawn):
    check(dataset(tmp_path, [adaptive(each) for each in shown], table), drawn or shown)


@pytest.mark.parametrize("table", [None, PETS])
@pytest.mark.parametrize("greys", [(0, 255, 128), (0, 128, 255), (255, 254, 253), (0, 255, 255)])
def test_a_shared_palette_of_greys_that_only_shows_the_indices(tmp_path, table, greys):
    masks = [Image.frombytes("P", (64, 48), each.tobytes()) for each in (blocks(1, 2), blocks(1, 0))]
    for mask in masks:
        mask.putpalette([grey for grey in greys for _ in range(3)])
    check(dataset(tmp_path, masks, table), [blocks(1, 2), blocks(1, 0)])


def test_index_masks_of_every_mode_beside_a_table_with_colors(tmp_path):
    masks = [palette(blocks(1, 2)), blocks(2, 255), np.dstack([blocks(2, 1)] * 3), RGB[blocks(1, 0)]]
    check(dataset(tmp_path, masks, PET_COLORS), [blocks(1, 2), blocks(2, 255), blocks(2, 1), blocks(1, 0)])


def test_grey_masks_follow_a_table_of_grey_colors(tmp_path):
    table = "cat 255 255 255\nbackground 0 0 0\ndog 128 128 128"
    root = dataset(tmp_path, [blocks(255, 128), blocks(255, 0), blocks(0, 0)], table)
    check(root, [blocks(0, 2, 1), blocks(0, 1, 1), blocks(1, 1, 1)])


@pytest.mark.parametrize("table", [None, CRACKS])
def test_16_bit_white_is_the_object(tmp_path, table):
    root = dataset(tmp_path, [blocks(65535, 0, dtype=np.uint16), blocks(0, 255)], table)
    check(root, [blocks(1, 0), blocks(0, 1)])
    check(root, [blocks(255, 0), blocks(0, 255)], mask_white="ignore")


@pytest.mark.parametrize("table", [None, CRACKS])
def test_ones_and_whites_name_the_files_and_the_option(tmp_path, table):
    root = dataset(tmp_path, [blocks(1, 1)] * 30 + [blocks(255, 0)], table)
    warning = warnings(check(root, [blocks(1, 1)] * 30 + [blocks(255, 0)]))
    assert "masks/30.png" in warning and "--mask-white object" in warning
    records = check(root, [blocks(1, 1)] * 30 + [blocks(1, 0)], mask_white="object")
    assert "white" not in warnings(records)


def test_white_among_many_classes(tmp_path):
    root = dataset(tmp_path, [blocks(255, 0)], PETS)
    assert "only 'background' occurs" in warnings(check(root, [blocks(255, 0)]))
    assert "the value 255 there" in refusal(root, tmp_path, mask_white="object")


@pytest.mark.parametrize("under", [0, 255])
def test_what_is_transparent_is_background(tmp_path, under):
    colors = np.where(blocks(1, 1)[..., None], RGB[blocks(1, 2)], under).astype(np.uint8)
    masks = [
        np.dstack([colors, blocks(255, 255)]),
        np.dstack([blocks(under, under, under)] * 3 + [blocks(0, 0)]),
    ]
    check(dataset(tmp_path, masks, PET_COLORS), [blocks(1, 2), blocks(0, 0)])


@pytest.mark.parametrize(
    ("first", "second", "dtype"), [(128, 255, "u1"), (38, 75, "u1"), (1, 200, "u1"), (32896, 65535, "u2")]
)
def test_spread_out_greys_are_the_classes_that_were_drawn(tmp_path, first, second, dtype):
    root = dataset(tmp_path, [blocks(first, 0, dtype=dtype), blocks(first, second, dtype=dtype)])
    assert check(root, [blocks(1, 0), blocks(1, 2)]).classes == ["0", str(first), str(second)]
    assert "128,road" in refusal(write(root, {"classes.txt": PETS}), tmp_path)


@pytest.mark.parametrize(("first", "second", "labels"), [(10, 20, 1), (15, 30, 1), (5, 10, 5), (12, 20, 12)])
def test_even_steps_are_greys_and_other_sparse_values_are_class_ids(tmp_path, first, second, labels):
    root = dataset(tmp_path, [blocks(first, 255), blocks(first, second)])
    check(root, [blocks(labels, 255), blocks(labels, 2 if labels == 1 else second)])


@pytest.mark.parametrize("mask", [disc(2).reduce(2), disc().filter(ImageFilter.GaussianBlur(2))])
def test_smoothed_edges_are_cut_only_where_there_is_one_object(tmp_path, mask):
    root, drawn = dataset(tmp_path, [mask, blocks(255, 0)]), [np.array(mask) >= 128, blocks(1, 0)]
    assert "--mask-white object" in refusal(root, tmp_path)
    check(root, drawn, mask_white="object")
    assert problems(check(write(root, {"classes.txt": CRACKS}), drawn)) == [("blurred-mask", "image 0")]
    assert "masks/0.png" in refusal(write(root, {"classes.txt": PETS}), tmp_path)


def test_smoothed_masks_that_are_not_white_or_have_a_third_class_are_refused(tmp_path):
    assert "smoothed" in refusal(dataset(tmp_path, [np.array(disc(8).reduce(8)) // 2]), tmp_path)
    root = dataset(
        tmp_path, [Image.fromarray(blocks(255, 0).repeat(2, 0)[1:-1]).reduce((1, 2)).crop((0, 0, 64, 48))]
    )
    assert "3 shades of gray" in refusal(root, tmp_path)
    root = dataset(tmp_path, [disc(8).reduce(8), blocks(128, 255)], CRACKS)
    assert "masks/1.png: image 1: its label file has the value 128" in refusal(root, tmp_path)


@pytest.mark.parametrize(
    ("table", "mode", "quality"), [(None, "RGB", 75), (CRACKS, "L", 95), (None, "L", 50)]
)
def test_black_and_white_jpeg_masks_are_repaired(tmp_path, table, mode, quality):
    masks = [
        saved(each.convert(mode), "JPEG", quality=quality) for each in (disc(), Image.new("L", (64, 48)))
    ]
    records = check(dataset(tmp_path, masks, table, "jpg"), [np.array(disc()) > 0, blocks(0, 0)])
    assert problems(records) == [("blurred-mask", "image 0"), ("blurred-mask", "image 1")]


@pytest.mark.parametrize(
    ("mask", "table"),
    [(blocks(255, 0), PETS), (blocks(128, 255), None), (blocks(1, 1), CRACKS), (RGB[blocks(1, 2)], None)],
    ids=["three classes", "a grey", "0 and 1", "colors"],
)
def test_any_other_jpeg_mask_is_an_error(tmp_path, mask, table):
    root = dataset(tmp_path, [saved(disc(), "JPEG")] * 12 + [saved(mask, "JPEG", quality=95)], table, "jpg")
    message = refusal(root, tmp_path)
    assert "masks/12.jpg: image 12: its label file is a JPEG" in message
    assert ("masks/0.jpg" in message) == (table == PETS)


def tagged(pixels, code, format="PNG"):
    exif = Image.Exif()
    exif[0x0112] = code
    return saved(pixels, format, exif=exif)


def upright(data):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("exif", ["upright", "stored"])
@pytest.mark.parametrize("task", ["semantic", "instance"])
def test_a_mask_and_its_image_end_up_the_same_way_round(tmp_path, exif, task):
    """Each image is white where its mask has the object."""
    mask, image = blocks(1, 0), np.dstack([blocks(255, 0)] * 3)
    cases = {f"both{code}": (tagged(image, code), tagged(mask, code)) for code in range(2, 9)}
    cases |= {f"square{code}": (tagged(image[:, :48], code), tagged(mask[:, :48], code)) for code in (6, 8)}
    cases |= {f"tiff{code}": (tagged(image, code), tagged(mask, code, "TIFF")) for code in (3, 6)}
    cases |= {
        "image": (tagged(image, 6), saved(upright(tagged(mask, 6)), "PNG")),
        "untouched": (tagged(image, 6), saved(mask, "PNG")),
        "mask": (saved(upright(tagged(image, 8)), "PNG"), tagged(mask, 8)),
        "stale": (saved(image, "PNG"), tagged(mask, 6)),
        "copied": (tagged(image, 6), tagged(upright(tagged(mask, 6)), 6)),
    }
    files = {f"images/{name}.png": each for name, (each, _) in cases.items()}
    files |= {f"masks/{name}.png": each for name, (_, each) in cases.items()}
    records = convert(write(tmp_path, files), tmp_path, exif=exif, task=task)["train"]
    assert len(records) == len(cases)
    for sample in records:
        found = sample.label_map if task == "semantic" else sample.masks[0]
        assert np.array_equal(found, sample.image[..., 0] > 0), sample.key


def test_a_half_turn_on_the_mask_alone_is_a_guess(tmp_path):
    root = dataset(tmp_path, [tagged(blocks(1, 2), 3)], PETS)
    assert problems(check(root, [blocks(1, 2)[::-1, ::-1]])) == [("exif-guess", "image 0")]
    check(root, [blocks(1, 2)], exif="stored")


@pytest.mark.parametrize("table", [{}, {"classes.txt": "\n".join(f"c{n}" for n in range(150))}])
def test_ade20k_is_known_by_its_names(tmp_path, table):
    name = "training/ADE_train_00000001"
    root = write(tmp_path / "set", {f"images/{name}.jpg": np.zeros((48, 64, 3), "u1"), **table})
    assert (
        len(check(write(root, {f"annotations/{name}.png": blocks(1, 150)}), [blocks(0, 149, 255)]).classes)
        == 150
    )
    shifted = blocks(1, 20, around=255)
    check(write(root, {f"annotations/{name}.png": shifted}), [shifted])


def test_black_and_white_masks_in_vocs_layout_are_not_vocs_classes(tmp_path):
    files = {"JPEGImages/a.jpg": np.zeros((48, 64, 3), "u1"), "SegmentationClass/a.png": blocks(255, 0)}
    assert check(write(tmp_path / "set", files), [blocks(1, 0)]).classes == ["background", "object"]


@pytest.mark.parametrize(("count", "ignore"), [(1, 255), (2, 255), (255, 255), (256, 65535), (300, 65535)])
def test_a_table_that_names_ignore_is_taken_at_its_word(tmp_path, count, ignore):
    table = "value,name\n" + "".join(f"{n},c{n}\n" for n in range(count)) + f"{ignore},__ignore__\n"
    mask = blocks(ignore, 0 if count == 2 else count - 1, dtype="u1" if ignore == 255 else "u2")
    records = check(dataset(tmp_path, [mask], table), [mask])
    assert (len(records.classes), records.manifest.ignore, warnings(records)) == (count, ignore, "")


def test_the_warning_about_even_steps_names_a_way_to_keep_the_values(tmp_path):
    root = dataset(tmp_path, [blocks(10, 20)])
    assert "a name for each of 0 to 20 in --classes" in warnings(check(root, [blocks(1, 2)]))
    check(root, [blocks(10, 20)], classes=[f"c{n}" for n in range(21)])


@pytest.mark.parametrize(
    ("others", "table", "options", "white", "said"),
    [
        ([blocks(1, 0)], CRACKS, {}, 1, ""),
        ([], CRACKS, {"mask_white": "ignore"}, 255, "1-bit mask was taken as ignore"),
        ([], PETS, {}, 1, "white is 'cat'"),
        ([blocks(2, 255)], PETS, {}, 255, "1-bit mask was taken as ignore"),
        ([blocks(1, 0)], "0 background\n1 cat\n255 dog", {}, 2, ""),
    ],
)
def test_one_bit_masks_are_black_and_white(tmp_path, others, table, options, white, said):
    """A PNG optimizer makes one of every mask that holds only 0 and 255."""
    root = dataset(tmp_path, [blocks(1, 0) > 0, *others], table)
    records = check(root, [blocks(white, 0), *others], **options)
    told = warnings(records) + (records.problems_path.read_text() if records.manifest.problems else "")
    assert said in told and bool(told) == bool(said)


@pytest.mark.parametrize("shade", [0, 255])
@pytest.mark.parametrize("first", [0, 1])
def test_a_blank_mask_among_colors_is_a_color_too(tmp_path, shade, first):
    masks = [np.full((48, 64, 3), shade, np.uint8), RGB[blocks(1, 1, around=2)]]
    root = dataset(tmp_path, [masks[first], masks[1 - first]], "cat:255,0,0\ndog:0,255,0\nfish:0,0,255")
    assert f"the color {(shade,) * 3}" in refusal(root, tmp_path)
