"""Random labels, written in every format that can hold them, convert back to the same labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, converted, encoded
from tests.sources import instance_sets as sets

NAMES = ["person", "rider", "car"]  # Cityscapes has them too, as the ids 24 to 26.
CELL = 10


@st.composite
def an_image(draw, whole):
    """Objects that do not overlap, each a class and a mask. Unless `whole`, a mask is any set of pixels."""
    cells = [(x, y) for x in range(0, WIDTH, CELL) for y in range(0, HEIGHT, CELL)]
    found = []
    for x, y in draw(st.lists(st.sampled_from(cells), unique=True, max_size=5)):
        (x0, x1), (y0, y1) = (
            sorted(draw(st.sets(st.integers(0, CELL), min_size=2, max_size=2))) for _ in "xy"
        )
        mask = sets.block(x + x0, y + y0, x + x1, y + y1)
        if not whole:
            mask &= np.random.default_rng(draw(st.integers(0, 999))).random(mask.shape) < 0.7
            mask[y + y0, x + x0] = True
        found.append((draw(st.integers(0, len(NAMES) - 1)), mask))
    return found


def datasets(whole):
    return st.lists(an_image(whole), min_size=1, max_size=3).filter(any)


def box(mask):
    rows, columns = np.nonzero(mask)
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1


def class_map(objects, values=(1, 2, 3), around=0):
    painted = np.full((HEIGHT, WIDTH), around)
    for label, mask in objects:
        painted[mask] = values[label]
    return painted


def numbered(objects, values, around=0):
    """A map in which object n has `values[n]`."""
    return class_map([(n, mask) for n, (_, mask) in enumerate(objects)], values, around)


def png(values, dtype=np.uint8):
    return encoded(values.astype(dtype), "PNG")


def photos(images, pattern):
    return {pattern.format(n): sets.PHOTO for n in range(len(images))}


def coco_tables(images):
    return {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in range(len(images))
        ],
        "categories": [{"id": 7 * n + 1, "name": name, "isthing": 1} for n, name in enumerate(NAMES)],
    }


def coco(images, segmentation=sets.coco_rle):
    annotations = [
        {"image_id": n, "category_id": 7 * label + 1, "segmentation": segmentation(mask)}
        for n, objects in enumerate(images)
        for label, mask in objects
    ]
    return {
        "annotations.json": {**coco_tables(images), "annotations": annotations},
        **photos(images, "images/{}.jpg"),
    }


def coco_polygons(images):
    return coco(images, lambda mask: [np.ravel(sets.corners(*box(mask))).tolist()])


def yolo(images):
    lines = ["".join(sets.yolo_line(label, *box(mask)) for label, mask in objects) for objects in images]
    labels = {f"labels/{n}.txt": text for n, text in enumerate(lines)}
    return {"data.yaml": f"train: images\nnames: {NAMES}", **labels, **photos(images, "images/{}.jpg")}


def labelme(images, shape=sets.labelme_mask):
    shapes = [[shape(NAMES[label], mask) for label, mask in objects] for objects in images]
    return {f"{n}.json": sets.labelme_file(each, f"{n}.jpg", sets.PHOTO) for n, each in enumerate(shapes)}


def labelme_polygons(images):
    return labelme(
        images,
        lambda name, mask: sets.labelme_shape(
            name, sets.corners(*(np.array(box(mask)) - [0, 0, 1, 1]).tolist())
        ),
    )


def cvat(images, shape=sets.cvat_mask):
    shapes = [[shape(NAMES[label], mask) for label, mask in objects] for objects in images]
    body = "".join(sets.cvat_image(f"{n}.jpg", *each) for n, each in enumerate(shapes))
    return {"annotations.xml": sets.cvat_file(body, NAMES), **photos(images, "images/{}.jpg")}


def cvat_polygons(images):
    return cvat(images, lambda name, mask: sets.cvat_polygon(name, sets.corners(*box(mask))))


def via(images):
    regions = {
        str(n): [sets.via_region(sets.corners(*box(mask)), kind=NAMES[label]) for label, mask in objects]
        for n, objects in enumerate(images)
    }
    return {"via_region_data.json": sets.via_file(**regions), **photos(images, "{}.jpg")}


def sa1b(images):
    files = {
        f"{n}.json": sets.sa1b_file(f"{n}.jpg", [mask for _, mask in each]) for n, each in enumerate(images)
    }
    return {**files, **photos(images, "{}.jpg")}


def coco_panoptic(images):
    files, annotations = photos(images, "train/{}.jpg"), []
    for n, objects in enumerate(images):
        ids = numbered(objects, range(2, 99), around=1)
        files[f"annotations/panoptic_train/{n}.png"] = png(np.dstack([ids, 0 * ids, 0 * ids]))
        segments = [{"id": id, "category_id": 7 * label + 1} for id, (label, _) in enumerate(objects, 2)]
        annotations.append(
            {
                "image_id": n,
                "file_name": f"{n}.png",
                "segments_info": [{"id": 1, "category_id": 0}, *segments],
            }
        )
    tables = coco_tables(images)
    tables["categories"].append({"id": 0, "name": "background", "isthing": 0})
    return {"annotations/panoptic_train.json": {**tables, "annotations": annotations}, **files}


def cityscapes(images):
    files = photos(images, "leftImg8bit/train/a/a_{}_leftImg8bit.png")
    for n, objects in enumerate(images):
        ids = [(24 + label) * 1000 + number for number, (label, _) in enumerate(objects)]
        files[f"gtFine/train/a/a_{n}_gtFine_instanceIds.png"] = png(
            numbered(objects, ids, around=7), np.uint16
        )
    return files


TABLE = {"classes.txt": "\n".join(["background", *NAMES])}


def folders(images):
    masks = {f"masks/{n}.png": png(class_map(objects)) for n, objects in enumerate(images)}
    return {**TABLE, **masks, **photos(images, "images/{}.jpg")}


def color_masks(images):
    colors = np.array([[0, 0, 0], [250, 0, 9], [3, 99, 0], [7, 7, 200]])
    table = "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in zip(["background", *NAMES], colors))
    masks = {f"masks/{n}.png": png(colors[class_map(objects)]) for n, objects in enumerate(images)}
    return {"labelmap.txt": table, **masks, **photos(images, "images/{}.jpg")}


def instance_masks(images):
    masks = {f"instances/{n}.png": png(numbered(objects, range(1, 99))) for n, objects in enumerate(images)}
    return {**folders(images), **masks}


def folder_per_class(images):
    masks = {
        f"masks/{name}/{n}.png": png(255 * (class_map(objects) == value))
        for n, objects in enumerate(images)
        for value, name in enumerate(NAMES, 1)
    }
    return {**masks, **photos(images, "images/{}.jpg")}


def mapillary(images):
    labels = [{"name": name, "instances": name in NAMES} for name in ["background", *NAMES]]
    files = {"config_v2.0.json": {"labels": labels}, **photos(images, "training/images/{}.jpg")}
    for n, objects in enumerate(images):
        ids = [(label + 1) * 256 + number for number, (label, _) in enumerate(objects)]
        files[f"training/v2.0/instances/{n}.png"] = png(numbered(objects, ids), np.uint16)
        files[f"training/v2.0/labels/{n}.png"] = png(class_map(objects))
    return files


def davis(images):
    files = photos(images, "JPEGImages/480p/clip/{}.jpg")
    for n, objects in enumerate(images):
        indices = Image.frombytes("P", (WIDTH, HEIGHT), class_map(objects).astype(np.uint8).tobytes())
        indices.putpalette(list(range(256)) * 3)
        files[f"Annotations/480p/clip/{n}.png"] = encoded(indices, "PNG")
    return files


# Each writer, and the tasks to which its files convert. The first group holds only whole blocks.
BOTH = ("instance", "semantic")
OUTLINES = dict.fromkeys([coco_polygons, yolo, labelme_polygons, cvat_polygons, via], BOTH)
PIXELS = {
    **dict.fromkeys([coco, labelme, cvat, sa1b, cityscapes, mapillary, instance_masks], BOTH),
    **dict.fromkeys([coco_panoptic, folders, color_masks, folder_per_class], ("semantic",)),
    davis: ("video",),
}
CLASSLESS = (sa1b,)


@pytest.mark.parametrize("writer", [*OUTLINES, *PIXELS], ids=lambda writer: writer.__name__)
@settings(max_examples=5)
@given(data=st.data())
def test_labels_come_back(tmp_path_factory, writer, data):
    images = data.draw(datasets(whole=writer in OUTLINES))
    folder = tmp_path_factory.mktemp("round")
    sets.write(folder / "source", writer(images))
    names = ["object"] * len(NAMES) if writer in CLASSLESS else NAMES
    for task in {**OUTLINES, **PIXELS}[writer]:
        split = converted(folder / "source", folder / task, task=task)
        records = segrecord.open(split)
        assert len(records) == len(images)
        for row, objects in enumerate(images):
            if task == "instance":
                assert sorted(sets.objects(split, row)) == sorted(
                    (names[n], mask.tolist()) for n, mask in objects
                )
            elif task == "video":
                assert np.array_equal(records[row].label_map, class_map(objects))
            else:
                values = [records.classes.index(name) if name in records.classes else -1 for name in names]
                assert np.array_equal(records[row].label_map, class_map(objects, values))
