import io

import numpy as np
import pytest
from PIL import Image

from tests.sources.label_sets import convert, maps, problems, refusal, row, stripes, write


def dataset(root, pixels, suffix, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, suffix, **options)
    return write(root, {"images/a.png": 1, f"masks/a.{suffix}": file.getvalue()})


LOSSY = [("webp", {}), ("webp", {"xmp": b"odd"}), ("tiff", {"compression": "jpeg"})]


@pytest.mark.parametrize(("suffix", "options"), LOSSY)
def test_lossy_masks_follow_the_rule_for_jpeg(tmp_path, suffix, options):
    numbers = dataset(tmp_path / "numbers", stripes(0, 0, 2, 2, 5, 5), suffix, **options)
    assert "compressed like one" in refusal(numbers, tmp_path)
    white = dataset(tmp_path / "white", stripes(*[0] * 4, *[255] * 4), suffix, **options)
    records = convert(white, tmp_path)["train"]
    assert maps(records) == {"a": row(*[0] * 4, *[1] * 4)}
    assert problems(records) == [("blurred-mask", "image a")]


@pytest.mark.parametrize("options", [{}, {"xmp": b"odd"}])
def test_lossless_webp_holds_numbers(tmp_path, options):
    source = dataset(tmp_path, stripes(0, 1, 2), "webp", lossless=True, **options)
    assert maps(convert(source, tmp_path)["train"]) == {"a": row(0, 1, 2)}


@pytest.mark.parametrize("suffix", ["tiff", "png", "gif"])
def test_a_second_page_is_never_dropped(tmp_path, suffix):
    more = [Image.fromarray(stripes(2, 0))]
    source = dataset(tmp_path, stripes(0, 1), suffix, save_all=True, append_images=more)
    assert "several pages" in refusal(source, tmp_path)


def test_a_preview_page_is_passed_over(tmp_path):
    more = [Image.fromarray(np.zeros((3, 4), np.uint8))]
    source = dataset(tmp_path, stripes(0, 1), "tiff", save_all=True, append_images=more)
    assert maps(convert(source, tmp_path)["train"]) == {"a": row(0, 1)}
