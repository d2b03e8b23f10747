"""Small records of any bands, for the tests of what shows, exports or refuses them."""

import numpy as np
import tifffile

import segrecord

# Pixels of 10 m in UTM zone 30 north.
GEO_TAGS = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 500_000.0, 4_000_000.0, 0.0)),
    (34735, "H", 16, (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32630)),
]


def images(bands, dtype="uint16", count=3, size=(48, 64)):
    """[count, H, W, bands]. Each band is noise around a level of its own, and is never 0."""
    noise = np.random.default_rng(bands).uniform(1, 100, (count, *size, bands))
    values = noise + 10 * (np.arange(bands) % 15)
    return (values if dtype == "uint8" else values * 20).astype(dtype)


def mask(image):
    square = np.zeros(image.shape[:2], bool)
    square[8:24, 16:40] = True
    return square


def written(out, pixels, task="semantic", **options):
    def sample(number, image):
        labels = {"label_map": mask(image).astype(np.uint8)}
        if task == "instance":
            labels = {"masks": mask(image)[None], "labels": [1]}
        return {"key": f"n{number}", "image": image, **labels}

    samples = (sample(*each) for each in enumerate(pixels))
    segrecord.write(samples, out, classes=["background", "water"], **options)
    return out


def geotiff(path, image, no_data=None):
    tags = GEO_TAGS if no_data is None else [*GEO_TAGS, (42113, "s", 0, str(no_data))]
    is_rgb = image.shape[2] == 3 and image.dtype == np.uint8
    path.parent.mkdir(parents=True, exist_ok=True)
    photometric = "rgb" if is_rgb else "minisblack"
    tifffile.imwrite(path, image, photometric=photometric, planarconfig="contig", extratags=tags)


def chip(shared, out):
    """A real chip's 13 optical bands, and then its 2 of radar. Returns the source's pixels."""
    source = shared / "data/sen1floods11"
    patterns = ["S2/{n}_S2Hand.tif", "S1/{n}_S1Hand.tif"]
    segrecord.convert(source, out, images=patterns, masks="Labels/{n}_LabelHand.tif", workers=1)
    files = [next(source.glob(pattern.format(n="*"))) for pattern in patterns]
    parts = [np.moveaxis(part, np.argmin(part.shape), 2) for part in map(tifffile.imread, files)]
    return np.concatenate(parts, axis=2)
