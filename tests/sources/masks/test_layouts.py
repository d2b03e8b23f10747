import numpy as np
import pytest
from PIL import Image

from tests.sources.label_sets import (
    convert,
    described,
    maps,
    pixels,
    problems,
    readings,
    refusal,
    row,
    stripes,
    write,
)

A, B = stripes(0, 1, 2), stripes(2, 0)
PETS = "background\ncat\ndog"


def pairs(image, mask, names=("1", "10")):
    """Two images and their masks, from patterns of their paths."""
    return {image.format(name): 0 for name in names} | {
        mask.format(n): each for n, each in zip(names, (A, B))
    }


def labels(records):
    return list(maps(records).values())


@pytest.mark.parametrize(
    ("name", "splits", "mask_of"),
    [
        ("camvid", {"train": 2}, "labels/{key}_P.png"),
        ("labelmap-csv", {"train": 3}, "masks/{key}.png"),
        ("roboflow-masks", {"train": 4, "val": 4, "test": 4}, "*/{key}_mask.png"),
        ("ade20k", {"train": 3}, "sampleData/annotations/{key}.png"),
        ("voc", {"train": 1}, "SegmentationClass/{key}.png"),
    ],
)
def test_real_sets_convert_with_no_flags(shared, tmp_path, name, splits, mask_of):
    root = shared / "data/formats" / name
    found = convert(root, tmp_path)
    assert {split: len(records) for split, records in found.items()} == splits
    for sample in (sample for records in found.values() for sample in records):
        expected = pixels(next(root.glob(mask_of.format(key=sample.key))))
        assert np.array_equal(sample.label_map, expected - np.uint8(name == "ade20k"))
    classes = found["train"].classes
    assert (len(classes), classes[1]) == {
        "camvid": (32, "Archway"),
        "labelmap-csv": (3, "cat"),
        "roboflow-masks": (12, "Road"),
        "ade20k": (150, "building, edifice"),
        "voc": (21, "aeroplane"),
    }[name]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "labels/{}_P.png"),
        ("images/{}.jpg", "labels/{}m.png"),
        ("images/{}.jpg", "labels/{} (final 2).png"),
        ("images/{}_sat.jpg", "masks/{}_mask.png"),
        ("images/img_{}.jpg", "masks/mask_{}.png"),
        ("images/{}.jpg", "masks/gt{}.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("Original/{}.jpg", "Ground Truth/{}.png"),
        ("data/{}.jpg", "masks/{}.png"),
        ("data/{}.jpg", "labels/{}.png"),
        ("{}.bmp", "{}.png"),
        ("trainingset/images/{}.jpg", "trainingset/masks/{}.png"),
        ("train/{}.jpg", "train_masks/{}_mask.gif"),
        ("train/{}.png", "trainannot/{}.png"),
        ("Training_Input/{}.jpg", "Training_GroundTruth/{}_segmentation.png"),
        ("train/train_images/{}.jpg", "train/train_labels/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}.png", "{}-drawn.png"),
        ("{}.jpg", "{}.png"),
        ("{}.jpg", "{}.jpg.png"),
        ("train/{}_sat.jpg", "train/{}_mask.png"),
        ("patient {0}/{0}.tif", "patient {0}/{0}_mask.tif"),
        ("Train/area {0}/images_png/{0}.png", "Train/area {0}/masks_png/{0}.png"),
    ],
)
def test_names_of_folders_and_files(tmp_path, image, mask):
    write(tmp_path / "unzipped", pairs(image, mask))
    found = convert(write(tmp_path, {"classes.txt": PETS}), tmp_path)
    assert list(found) == ["train"] and found["train"].classes == PETS.split()
    assert (labels(found["train"]), problems(found["train"])) == ([row(0, 1, 2), row(2, 0)], [])


@pytest.mark.parametrize(
    ("image", "mask"), [("images/{}.jpg", "masks/{}0.png"), ("images/cat_{}.jpg", "masks/dog_{}.png")]
)
def test_names_that_only_look_alike_are_not_paired(tmp_path, image, mask):
    assert "has the name of an image" in refusal(write(tmp_path, pairs(image, mask, ("1", "2"))), tmp_path)


def test_masks_beside_images_with_one_of_each_missing(tmp_path):
    files = pairs("{}.jpg", "{}_mask.png") | {"1_overlay.jpg": 0, "10_overlay.jpg": 0}
    records = convert(write(tmp_path, files | {"3_mask.png": A, "4.jpg": 0}), tmp_path, on_error="skip")[
        "train"
    ]
    assert maps(records) == {"1": row(0, 1, 2), "10": row(2, 0)}
    assert problems(records) == [("unpaired-label", "label 3_mask"), ("missing-label", "image 4")]


@pytest.mark.parametrize("folder", ["images", "masks"])
def test_numbered_masks_of_an_image_are_one_label_map(tmp_path, folder):
    masks = {"1_mask": stripes(255, 0, 0), "1_mask_1": stripes(0, 0, 255), "2_mask": stripes(0, 255)}
    write(
        tmp_path, {"images/1.png": 1, "images/2.png": 2, **{f"{folder}/{at}.png": masks[at] for at in masks}}
    )
    assert maps(convert(tmp_path, tmp_path)["train"]) == {"1": row(1, 0, 1), "2": row(0, 1)}


@pytest.mark.parametrize(
    "preview", ["masks/{}_pseudo.png", "masks/colormaps/{}.png", "masks_color/{}.png", "colormaps/{}.png"]
)
@pytest.mark.parametrize("image", ["images/{}.jpg", "{}.jpg"])
def test_previews_beside_the_masks_are_passed_over(tmp_path, image, preview):
    previews = {preview.format(name): stripes((9, 0, 200), (0, 80, 0)) for name in (1, 10)}
    records = convert(write(tmp_path, pairs(image, "masks/{}.png") | previews), tmp_path)["train"]
    assert (labels(records), problems(records)) == ([row(0, 1, 2), row(2, 0)], [])


def test_a_second_mask_that_is_no_preview_is_a_stop(tmp_path):
    files = pairs("images/{}.jpg", "masks/{}.png") | {f"masks/{name}_fixed.png": B for name in (1, 10)}
    results = {
        flag: labels(found["train"]) for flag, found in readings(write(tmp_path, files), tmp_path).items()
    }
    assert results == {"--masks=_fixed": [row(2, 0)] * 2, "--skip-unread": [row(0, 1, 2), row(2, 0)]}


@pytest.mark.parametrize("second", ["masks/1_tumor.png", "masks/old/1.png"])
def test_one_further_mask_is_not_left_out_unasked(tmp_path, second):
    results = readings(write(tmp_path, pairs("images/{}.jpg", "masks/{}.png") | {second: B}), tmp_path)
    assert {flag: problems(found["train"]) for flag, found in results.items()} == {"--skip-unread": []}


@pytest.mark.parametrize(
    ("image", "mask", "names"),
    [
        ("{}/images/a.jpg", "{}/masks/a.png", ("roads_train", "roads_test")),
        ("{}/images/a.jpg", "{}/masks/a.png", ("TrainDataset", "TestDataset")),
        ("{0}/{0}-Image/a.jpg", "{0}/{0}-Mask/a.png", ("DUTS-TR", "DUTS-TE")),
        ("{0}/{0}1/images/a.jpg", "{0}/{0}1/labels/a.png", ("city_train", "city_test")),
        ("images/{}/a.jpg", "masks/{}/a.png", ("Training Set", "Test Set")),
        ("{}_1.bmp", "{}_1_anno.bmp", ("train", "testA")),
        ("{}images/a.jpg", "{}masks/a.png", ("", "test_")),
    ],
)
def test_held_out_images_never_join_the_training_split(tmp_path, image, mask, names):
    for n, (name, drawn) in enumerate(zip(names, (A, B))):
        write(tmp_path, {image.format(name): n, mask.format(name): drawn})
    found = {name: labels(records) for name, records in convert(tmp_path, tmp_path).items()}
    assert found == {"train": [row(0, 1, 2)], "test": [row(2, 0)]}


def test_predictions_beside_test_images_are_neither_labels_nor_images(tmp_path):
    write(
        tmp_path,
        pairs("train/image/{}.png", "train/label/{}.png") | {"test/5.png": 5, "test/5_predict.png": A},
    )
    assert [sample.label_map for sample in convert(tmp_path, tmp_path)["test"]] == [None]


def test_a_word_for_renderings_may_be_a_class(tmp_path):
    files = {
        "images/a.jpg": 0,
        "masks/car/a.png": stripes(255, 0, 0),
        "masks/human/a.png": stripes(0, 255, 0),
    }
    assert maps(convert(write(tmp_path, files), tmp_path)["train"]) == {"a": row(1, 2, 0)}


def test_numbered_folders_of_masks_may_be_annotators(tmp_path):
    files = {
        "images/a.jpg": 0,
        "masks/expert1/a.png": stripes(255, 0, 0),
        "masks/expert2/a.png": stripes(0, 255, 0),
    }
    results = readings(write(tmp_path, files), tmp_path)
    assert [labels(found["train"]) for found in results.values()] == [
        [row(1, 0, 0)],
        [row(0, 1, 0)],
        [row(1, 2, 0)],
    ]


def test_a_folder_of_any_name_whose_files_look_like_masks_is_a_rival(tmp_path):
    view, vessels = np.full((6, 8), 255, np.uint8), np.zeros((6, 8), np.uint8)
    view[0], vessels[2] = 0, 255
    results = readings(
        write(tmp_path, {"images/a.jpg": 0, "mask/a.png": view, "vessel/a.png": vessels}), tmp_path
    )
    assert np.array_equal(
        [found["train"][0].label_map for found in results.values()], [view > 0, vessels > 0]
    )


def test_a_readmes_figures_are_no_sample(tmp_path):
    files = pairs("part {0}/{0}.jpg", "part {0}/{0}.png") | {"figure.jpg": 9, "figure.png": stripes(85, 102)}
    assert labels(convert(write(tmp_path, files), tmp_path)["train"]) == [row(0, 1, 2), row(2, 0)]


def test_like_parts_are_one_split_and_are_described_together(tmp_path):
    for tile, mask in ((1, stripes(0, 255)), (2, stripes(0, 2, 255))):
        write(tmp_path / f"Tile {tile}", {"images/a.jpg": 10 * tile, "masks/a.png": mask})
    assert maps(convert(tmp_path, tmp_path)["train"]) == {"Tile 1/a": row(0, 255), "Tile 2/a": row(0, 2, 255)}
    assert "Tile 3/a: there is no mask" in refusal(write(tmp_path, {"Tile 3/images/a.jpg": 5}), tmp_path)


def test_two_versions_of_a_set_are_not_its_parts(tmp_path):
    for version, mask in (("v1", A), ("v2", B)):
        write(tmp_path / version, {"images/a.jpg": 9, "masks/a.png": mask})
    assert "v1 and v2 hold the same images" in refusal(tmp_path, tmp_path)


def test_real_aerial_tiles_are_named_by_their_colors(shared, tmp_path):
    root = shared / "data/layouts/dubai"
    records = convert(root, tmp_path)["train"]
    assert records.classes == ["#000000", "#3c1098", "#6ec1e4", "#8429f6", "#9b9b9b", "#e2a929", "#fedd3a"]
    assert len(records) == 36 and "classes.json, so it is not theirs" in described(records)
    colors = np.array([list(bytes.fromhex(name[1:])) for name in records.classes])
    for sample in records:
        shown = Image.open(root / f"{sample.key.replace('/', '/masks/')}.png").convert("RGB")
        assert np.array_equal(colors[sample.label_map], shown)


@pytest.mark.parametrize("parts", [[""], ["bottle/", "cable/"]])
def test_mvtec(tmp_path, parts):
    for n, part in enumerate(parts):
        images = ["train/good", "test/good", "test/crack", "test/hole"]
        write(tmp_path, {f"{part}{folder}/000.png": 10 * n + at for at, folder in enumerate(images)})
        write(
            tmp_path,
            {f"{part}ground_truth/{name}/000_mask.png": stripes(0, 255) for name in ("crack", "hole")},
        )
    found = convert(tmp_path, tmp_path)
    assert found["test"].classes == ["background", "crack", "hole"]
    assert maps(found["train"]) == {f"{part}good/000": row(0) for part in parts}
    drawn = {"crack": row(0, 1), "good": row(0), "hole": row(0, 2)}
    assert maps(found["test"]) == {f"{part}{name}/000": drawn[name] for part in parts for name in drawn}
    assert "hole/001: there is no mask" in refusal(
        write(tmp_path, {f"{part}test/hole/001.png": 99}), tmp_path
    )


def test_of_several_mask_folders_the_table_chooses_or_it_is_a_stop(tmp_path):
    files = pairs("images/{}.jpg", "annotations/{}.png") | {
        f"masks/{n}.png": stripes(0, 255) for n in (1, 10)
    }
    results = readings(write(tmp_path, files), tmp_path)
    assert labels(results["--masks annotations"]["train"]) == [row(0, 1, 2), row(2, 0)]
    assert labels(results["--masks masks"]["train"]) == [row(0, 1)] * 2
    assert labels(convert(write(tmp_path, {"classes.txt": PETS}), tmp_path)["train"]) == [
        row(0, 1, 2),
        row(2, 0),
    ]


def test_an_image_without_a_mask_is_what_the_option_says(tmp_path):
    root = write(tmp_path, pairs("images/{}.jpg", "masks/{}.png") | {"images/20.jpg": 9})
    assert "--no-mask empty" in refusal(root, tmp_path)
    assert maps(convert(root, tmp_path, no_mask="empty")["train"])["20"] == row(0)
    assert convert(root, tmp_path, no_mask="unlabelled")["train"][2].label_map is None


def test_most_masks_without_images_are_errors(tmp_path):
    files = pairs("images/{}.jpg", "masks/{}.png") | {f"masks/{n}.png": A for n in (2, 3, 4)}
    assert "3 items cannot be converted" in refusal(write(tmp_path, files), tmp_path)


def test_masks_beside_images_with_lists_of_names(tmp_path):
    found = convert(
        write(tmp_path, pairs("{}.jpg", "{}_gt.png") | {"train.txt": "10", "val.txt": "1"}), tmp_path
    )
    assert (maps(found["train"]), maps(found["val"])) == ({"10": row(2, 0)}, {"1": row(0, 1, 2)})


@pytest.mark.parametrize("folder", ["images", "masks"])
def test_several_suffixes_need_a_choice(tmp_path, folder):
    files = pairs("images/{}.jpg", folder + "/{}_1stHO.png") | {f"{folder}/{n}_2ndHO.png": B for n in (1, 10)}
    assert "several suffixes" in refusal(write(tmp_path, files), tmp_path)
    root = tmp_path / "images" if folder == "images" else tmp_path
    assert labels(convert(root, tmp_path, masks="_2ndHO")["train"]) == [row(2, 0)] * 2
    assert "several suffixes" in refusal(root, tmp_path, masks="_3rd")


def test_drive_has_its_labels_beside_a_folder_called_mask(tmp_path):
    files = pairs("training/images/{}_training.tif", "training/1st_manual/{}_manual1.gif")
    files |= {f"training/mask/{n}_training_mask.gif": stripes(1) for n in (1, 10)}
    files |= {"test/images/2_test.tif": 0, "test/mask/2_test_mask.gif": stripes(1)}
    found = convert(write(tmp_path, files), tmp_path)
    assert labels(found["train"]) == [row(0, 1, 2), row(2, 0)] and "1st_manual" in described(found["train"])
    assert found["test"][0].label_map is None
    assert labels(convert(tmp_path, tmp_path, masks="mask")["train"]) == [row(1)] * 2


def test_folders_of_unusual_names_need_a_choice(tmp_path):
    files = pairs("images/{}.jpg", "gt_fine/{}.png") | {"gt_rough/1.png": B, "odd/1.png": B, "odd/10.png": A}
    assert "--masks gt_rough" in refusal(write(tmp_path, files), tmp_path)
    assert labels(convert(tmp_path, tmp_path, masks="odd")["train"]) == [row(2, 0), row(0, 1, 2)]


@pytest.mark.parametrize("masks", ["labels/", "drawn/", "", "labels/train/"])
def test_images_elsewhere_with_any_folder_name(tmp_path, masks):
    write(tmp_path, pairs("photos/{}.jpg", f"set/{masks}{{}}.png") | {"set/classes.txt": PETS})
    records = convert(tmp_path / "set", tmp_path, images=tmp_path / "photos")["train"]
    assert (records.classes, labels(records)) == (PETS.split(), [row(0, 1, 2), row(2, 0)])


@pytest.mark.parametrize(
    ("image", "mask", "list_name", "prefix", "separator"),
    [
        ("images/{}.jpg", "labels/{}.png", "{}_list.txt", "", " "),
        ("set/{}.png", "setannot/{}.png", "{}.txt", "/SegNet/CamVid/", " "),
        ("JPEGImages/{}.jpg", "SegmentationClassAug/{}.png", "list/{}.txt", "/", " "),
        ("my photos/{}.jpg", "drawn by me/{}.png", "{}.lst", "C:\\data\\", "\t"),
        ("x/{}.jpg", "y/{}.png", "{}.csv", "./", ","),
    ],
)
def test_a_list_of_pairs_says_which_mask_an_image_has(tmp_path, image, mask, list_name, prefix, separator):
    def line(image_name, mask_name):
        return f"{prefix}{image.format(image_name)}{separator}{prefix}{mask.format(mask_name)}\r\n"

    files = pairs(image, mask, "ab") | {image.format("c"): 0, mask.format("spare"): A, "labels.txt": PETS}
    heading = "image,mask\n" if list_name.endswith("csv") else ""
    files |= {list_name.format("train"): heading + line("a", "b"), list_name.format("val"): line("b", "a")}
    found = convert(
        write(tmp_path, files | {"test.txt": image.format("c")} if "/" not in list_name else files), tmp_path
    )
    assert (labels(found["train"]), labels(found["val"])) == ([row(2, 0)], [row(0, 1, 2)])
    assert found["val"].classes == PETS.split()
    assert "/" in list_name or found["test"][0].label_map is None
    write(tmp_path, {list_name.format("val"): line("b", "gone") + line("lost", "a")})
    message = refusal(tmp_path, tmp_path)
    assert "there is no mask" in message and "lost" in message


def test_a_list_of_pairs_chooses_among_suffixes_and_folders(tmp_path):
    files = {"images/a.jpg": 0, "gt_1/a_x.png": A, "gt_1/a_y.png": B, "gt_2/a.png": A}
    write(tmp_path, files | {"train.txt": "images/a.jpg gt_1/a_y.png"})
    assert maps(convert(tmp_path, tmp_path)["train"]) == {"a": row(2, 0)}


@pytest.mark.parametrize(("images", "masks"), [("", ""), ("images/", "masks/")])
def test_a_stray_image_does_not_merge_the_splits(tmp_path, images, masks):
    files = {f"{images}sample.jpg": 0}
    for split in ("train", "val"):
        files |= pairs(f"{images}{split}/{{}}.jpg", f"{masks}{split}/{{}}_mask.png")
    found = convert(write(tmp_path, files), tmp_path)
    assert {name: len(records) for name, records in found.items()} == {"train": 2, "val": 2}
    write(tmp_path, {f"{masks}sample_mask.png": A})
    assert len(readings(tmp_path, tmp_path)["--skip-unread"]["train"]) == 2


def test_a_wrapper_inside_a_splits_folder_keeps_its_table(tmp_path):
    write(tmp_path / "train/unzipped", pairs("images/{}.jpg", "masks/{}.png") | {"classes.txt": PETS})
    records = convert(tmp_path, tmp_path)["train"]
    assert (records.classes, list(maps(records))) == (PETS.split(), ["1", "10"])


def test_oxford_pets_lists_lie_among_the_annotations(tmp_path):
    files = pairs("images/{}.jpg", "annotations/trimaps/{}.png", ("pug_1", "pug_2"))
    files |= {"annotations/trainval.txt": "pug_1 26 2 18\n", "annotations/test.txt": "pug_2 26 2 18\n"}
    found = convert(write(tmp_path, files), tmp_path)
    assert (maps(found["trainval"]), maps(found["test"])) == ({"pug_1": row(0, 1, 2)}, {"pug_2": row(2, 0)})


def test_lists_may_lie_in_image_sets(tmp_path):
    files = pairs("images/{}.jpg", "masks/{}.png") | {"ImageSets/train.txt": "10", "ImageSets/val.txt": "1"}
    found = convert(write(tmp_path, files), tmp_path)
    assert (maps(found["train"]), maps(found["val"])) == ({"10": row(2, 0)}, {"1": row(0, 1, 2)})


@pytest.mark.parametrize(
    "name", ["val.csv", "ImageSets/Main/test.txt", "50_50/test.txt", "train_test_split.yaml"]
)
@pytest.mark.parametrize("layout", [("images/{}.jpg", "masks/{}.png"), ("{}.jpg", "{}_mask.png")])
def test_a_list_that_is_not_read_is_a_stop(tmp_path, layout, name):
    assert name in refusal(write(tmp_path, pairs(*layout) | {name: "10\n"}), tmp_path)
    assert list(readings(tmp_path, tmp_path)["--skip-unread"]) == ["train"]


def test_a_missing_name_with_a_space_is_not_taken_for_its_first_word(tmp_path):
    files = pairs("images/{}.jpg", "masks/{}.png", "ab") | {"train.txt": "a", "val.txt": "b\na (1)"}
    assert "a (1)" in refusal(write(tmp_path, files), tmp_path)


def test_each_split_may_have_a_table_of_its_own(tmp_path):
    files = pairs("train/{}.jpg", "train/{}_mask.png") | pairs("valid/{}.jpg", "valid/{}_mask.png")
    files |= {
        "train/_classes.csv": "0, background\n1, cat\n2, dog",
        "valid/_classes.csv": "background\ndog\ncat",
    }
    found = convert(write(tmp_path, files), tmp_path)
    assert (labels(found["train"])[0], labels(found["val"])[0]) == (row(0, 1, 2), row(0, 2, 1))


def test_a_table_one_folder_up_is_named_and_yields_to_the_option_classes(tmp_path):
    root = write(write(tmp_path, {"classes.txt": PETS}) / "set", pairs("images/{}.jpg", "masks/{}.png"))
    assert str(tmp_path / "classes.txt") in described(convert(root, tmp_path)["train"])
    assert labels(convert(root, tmp_path, classes=["x", "y", "z"])["train"])[0] == row(0, 1, 2)


def class_folders(top="masks"):
    files = {"images/a.jpg": 0, "images/b.jpg": 0, f"{top}/dog/a.png": stripes(255, 255, 255, 0)}
    return files | {f"{top}/cat/a_C.png": stripes(0, 0, 1, 0), f"{top}/cat/b_C.png": stripes(255, 0)}


def test_a_folder_per_class(tmp_path):
    records = convert(write(tmp_path, class_folders()), tmp_path)["train"]
    assert (records.classes, maps(records)) == (PETS.split(), {"a": row(2, 2, 1, 0), "b": row(1, 0)})
    assert problems(records) == [("overlapping-masks", "image a")]
    records = convert(write(tmp_path, {"classes.txt": "dog\nbird\ncat"}), tmp_path)["train"]
    assert (records.classes, maps(records)["a"]) == (["background", "dog", "bird", "cat"], row(1, 1, 3, 0))
    assert "the masks' class 'cat' is not among" in refusal(
        write(tmp_path, {"classes.txt": "dog\ncats"}), tmp_path
    )


def test_folders_of_masks_with_several_values_are_not_classes(tmp_path):
    files = {"images/a.jpg": 0, "images/b.jpg": 0, "masks/day/a.png": A, "masks/night/b.png": B}
    assert labels(convert(write(tmp_path, files), tmp_path)["train"]) == [row(0, 1, 2), row(2, 0)]
    assert "--masks masks/night" in refusal(write(tmp_path, {"masks/night/a.png": A}), tmp_path)
    assert labels(convert(tmp_path, tmp_path, masks="masks/night")["train"]) == [row(0, 1, 2), row(2, 0)]


def test_images_sorted_into_folders_that_are_named_as_classes(tmp_path):
    files = {f"images/{name}/1.jpg": 0 for name in ("cat", "dog")}
    write(tmp_path, files | {f"masks/{name}/1.png": stripes(0, 255) for name in ("cat", "dog")})
    records = convert(tmp_path, tmp_path)["train"]
    assert labels(records) == [row(0, 1)] * 2
    assert labels(convert(tmp_path, tmp_path, classes=PETS.split())["train"]) == [row(0, 1), row(0, 2)]
    write(tmp_path, {"classes.csv": "value,name\n0,background\n1,cat\n2,dog\n255,__ignore__"})
    assert labels(convert(tmp_path, tmp_path)["train"]) == [row(0, 255)] * 2


def test_a_split_folder_beside_the_top_folders_is_not_dropped_in_silence(tmp_path):
    files = {"images/a.png": 1, "masks/a.png": stripes(0, 1), "test/images/b.png": 2}
    source = write(tmp_path / "set", {**files, "test/masks/b.png": stripes(1, 0)})
    assert maps(convert(source, tmp_path)["test"]) == {"b": row(1, 0)}
    (source / "test").rename(source / "more")
    assert "more/masks/b.png" in refusal(source, tmp_path)
    assert maps(readings(source, tmp_path)["--skip-unread"]["train"]) == {"a": row(0, 1)}


def test_class_tables_in_each_batch(tmp_path):
    for batch in ("train/first", "train/second"):
        files = {"images/a.jpg": 0, "masks/a.png": stripes(0, 2), "classes.txt": "background\ncat\ndog"}
        write(tmp_path / batch, files)
    records = convert(tmp_path, tmp_path)["train"]
    assert (records.classes, list(maps(records).values())) == (["background", "cat", "dog"], [row(0, 2)] * 2)
    write(tmp_path, {"train/second/classes.txt": "background\ndog\ncat"})
    assert "list different classes" in refusal(tmp_path, tmp_path)
    assert "list different classes" in refusal(write(tmp_path, {"classes.txt": PETS}), tmp_path)
    for batch, table in (("first", "cat:9,0,0\ndog:0,9,0"), ("second", "cat:0,9,0\ndog:9,0,0")):
        write(tmp_path / "train" / batch, {"classes.txt": table, "masks/a.png": stripes((9, 0, 0))})
    assert "different classes or colors" in refusal(tmp_path, tmp_path)


def test_a_split_of_any_name_is_read_with_its_own_table(tmp_path):
    for split in ("train", "extra"):
        write(tmp_path / split, {"images/a.jpg": 0, "masks/a.png": stripes(0, 1)})
    write(tmp_path, {"classes.txt": PETS, "extra/classes.txt": "background\ndog\ncat"})
    records = convert(tmp_path, tmp_path)["extra"]
    assert records.classes[records[0].label_map[0, 1]] == "dog"


def test_a_spreadsheet_of_pairs_may_have_a_title_and_empty_rows(tmp_path):
    files = {"images/a.jpg": 0, "masks/a.png": stripes(0, 1)}
    write(tmp_path, {**files, "val.csv": "sep=,\nimage,mask\nimages/a.jpg,masks/a.png\n,\n"})
    assert maps(convert(tmp_path, tmp_path)["val"]) == {"a": row(0, 1)}


def test_what_no_class_folder_covers_is_the_background(tmp_path):
    files = {"images/a.jpg": 0, "masks/cat/a.png": stripes(0, 255), "classes.txt": "bird\ncat"}
    records = convert(write(tmp_path, files), tmp_path)["train"]
    assert (records.classes, maps(records)) == (["background", "bird", "cat"], {"a": row(0, 2)})
