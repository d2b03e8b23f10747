"""The small datasets in the archives. Every image is lossless, apart from the videos' frames."""

import numpy as np
from PIL import Image

from tests.coco_sets import encoded, put

HEIGHT, WIDTH = 48, 64


def picture(number, height=HEIGHT, width=WIDTH):
    y, x = np.mgrid[:height, :width]
    return np.dstack([x * 3 + number * 7, y * 5, x + y * 2 + number * 23]).astype(np.uint8)


def png(pixels):
    return encoded(pixels, "PNG", compress_level=0)


def instances(root, count, categories, seed):
    """Every fifth image is empty, the last class is rare, and some images are copies of one photo."""
    rng, images, annotations = np.random.default_rng(seed), [], []
    for n in range(1, count + 1):
        name = f"photo_jpg.rf.{n:032x}.png" if n in (2, 6, 11) else f"{n}.png"
        height, width = HEIGHT - n % 3 * 4, WIDTH - n % 2 * 8
        put(root / "train" / name, png(picture(seed + (1 if n == 7 else n), height, width)))
        images.append({"id": n, "file_name": name, "height": height, "width": width})
        for slot in range(0 if n % 5 == 0 else 1 + n % 3):
            x, y, w, h = rng.integers([0, 0, 12, 12], [width - 22, height - 22, 22, 22]).tolist()
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": n,
                    "category_id": 3 if (n, slot) == (4, 0) else 1 + (n + slot) % 2,
                    "segmentation": [[x, y, x + w, y + 3, x + w - 2, y + h, x + 4, y + h - 5]],
                    "bbox": [x, y, w, h],
                    "iscrowd": int(n == 3 or (n, slot) == (8, 1)),
                }
            )
    table = [{"id": n, "name": name} for n, name in enumerate(categories, 1)]
    data = {"images": images, "annotations": annotations, "categories": table}
    put(root / "annotations/instances_train.json", data)


def label_maps(root, sizes):
    for n, (height, width) in enumerate(sizes):
        y, x = np.mgrid[:height, :width]
        labels = np.where((y < 3) | (n == 5), 255, (x + n * 5 + y // 2) // 19 % 2).astype(np.uint8)
        if n % 4 == 2:
            labels[30:40, 5:20] = 2
        put(root / f"images/{n}.png", png(picture(n, height, width)))
        put(root / f"masks/{n}.png", png(labels))
    put(root / "classes.txt", b"road\nsky\ntree\n")


def panoptic(root):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    names = [("cat", 1), ("dog", 1), ("grass", 0)]
    table = [{"id": n, "name": name, "isthing": thing} for n, (name, thing) in enumerate(names, 1)]
    data = {"images": [], "annotations": [], "categories": table}
    for n in range(6):
        ids, file = ((x + n * 3 + y // 3) // 11 % 5).astype(np.uint8), f"{n}.png"
        segments = [{"id": k, "category_id": [1, 2, 1, 3][k - 1], "iscrowd": 0} for k in range(1, 5)]
        data["images"].append({"id": n, "file_name": file, "height": HEIGHT, "width": WIDTH})
        data["annotations"].append({"image_id": n, "file_name": file, "segments_info": segments})
        put(root / "annotations/panoptic_train" / file, png(np.dstack([ids, 0 * ids, 0 * ids])))
        put(root / "train" / file, png(picture(n)))
    put(root / "annotations/panoptic_train.json", data)


def videos(root):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    for number, (name, frames) in enumerate({"bear": 8, "boat": 2, "kite": 4, "swan": 6}.items()):
        for n in range(frames):
            labels = Image.fromarray(((x + n * 4 + y // 4 + number) // 17 % 3).astype(np.uint8))
            labels.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
            put(root / f"JPEGImages/480p/{name}/{n:05}.jpg", encoded(picture(number * 8 + n)))
            put(root / f"Annotations/480p/{name}/{n:05}.png", png(labels))


def write_all(folder):
    """`pets` and `strays` share keys, and number their classes differently."""
    instances(folder / "pets", 19, ["cat", "dog", "fox"], seed=0)
    instances(folder / "strays", 8, ["dog", "owl", "cat"], seed=40)
    label_maps(folder / "street", [(HEIGHT, WIDTH)] * 12)
    label_maps(folder / "aerial", [(300, 530), (70, 270)])
    panoptic(folder / "park")
    videos(folder / "films")
