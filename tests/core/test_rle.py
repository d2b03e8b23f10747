import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from segrecord.core import rle

shapes = array_shapes(min_dims=2, max_dims=2, max_side=13)
masks = arrays(bool, shapes)


def coco_rle(mask):
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))


def test_edges_are_where_the_flat_mask_turns_on_and_off():
    mask = np.zeros((2, 5), bool)
    mask.flat[[3, 4, 5, 9]] = True
    assert rle.from_mask(mask).tolist() == [3, 6, 9, 10]


@given(masks)
def test_a_mask_comes_back_with_its_area_and_bounds(mask):
    edges = rle.from_mask(mask)
    assert np.array_equal(rle.to_mask(edges, *mask.shape), mask)
    assert rle.area(edges) == mask.sum()
    if mask.any():
        y, x = np.nonzero(mask)
        assert rle.bounds(edges, mask.shape[1]) == (x.min(), y.min(), x.max() + 1, y.max() + 1)


@given(masks)
def test_transpose_equals_numpys(mask):
    assert rle.transpose(rle.from_mask(mask), *mask.shape).tolist() == rle.from_mask(mask.T).tolist()


@given(shapes.flatmap(lambda shape: st.lists(arrays(bool, shape), min_size=1, max_size=4)))
def test_union_equals_logical_or(several):
    assert rle.union(*map(rle.from_mask, several)).tolist() == rle.from_mask(np.any(several, 0)).tolist()


@given(shapes.flatmap(lambda shape: st.lists(arrays(bool, shape), min_size=1, max_size=5)))
def test_masks_read_together_equal_each_alone(several):
    together = rle.from_pycocotools([coco_rle(mask)["counts"] for mask in several], *several[0].shape)
    assert [edges.tolist() for edges in together] == [rle.from_mask(mask).tolist() for mask in several]


def test_masks_too_large_to_lay_side_by_side_in_32_bits():
    side = 15_000
    boxes = np.array([[side - 1 - n, side - 2, 1, 2] for n in range(20)], float)
    texts = [rle["counts"] for rle in coco_mask.frPyObjects(boxes, side, side)]
    expected = [
        [y * side + x for y in (side - 2, side - 1) for x in (left, left + 1)] for left in boxes[:, 0]
    ]
    assert [edges.tolist() for edges in rle.from_pycocotools(texts, side, side)] == expected


@given(st.lists(st.integers(0, 7), min_size=4, max_size=4))
def test_a_box_equals_a_filled_slice(numbers):
    (x0, x1), (y0, y1) = sorted(numbers[:2]), sorted(numbers[2:])
    mask = np.zeros((7, 7), bool)
    mask[y0:y1, x0:x1] = True
    assert rle.from_box(x0, y0, x1, y1, 7).tolist() == rle.from_mask(mask).tolist()


@given(masks, st.sampled_from([1, 9, 40]))
def test_coco_strings_agree_with_pycocotools_both_ways(small, zoom):
    mask = small.repeat(zoom, 0).repeat(zoom, 1)  # Long runs take several characters.
    text, edges = coco_rle(mask)["counts"], rle.from_mask(mask)
    assert rle.from_coco_counts(rle.parse_coco_string(text), *mask.shape).tolist() == edges.tolist()
    assert rle.to_coco(edges, *mask.shape) == {"size": list(mask.shape), "counts": text.decode()}


@given(st.lists(st.integers(0, 30), max_size=9))
def test_runs_of_no_length_are_read_as_pycocotools_reads_them(cuts):
    counts = np.diff([0, *sorted(cuts), 30])
    expected = coco_mask.decode(coco_mask.frPyObjects({"size": [5, 6], "counts": counts.tolist()}, 5, 6))
    assert rle.from_coco_counts(counts, 5, 6).tolist() == rle.from_mask(expected).tolist()


@pytest.mark.parametrize("text", [b"", b"0 1", b"12o", b"\xff", b"oooooooo1"])
def test_strings_that_pycocotools_would_misread_are_refused(text):
    with pytest.raises(ValueError, match=r"RLE string|longer than any image"):
        rle.parse_coco_string(text)


def test_a_few_runs_cannot_expand_into_millions_of_edges():
    stripes = np.full(10_000, 10_000)
    with pytest.raises(rle.TooIntricate):
        rle.from_coco_counts(stripes, 10_000, 10_000, most=1_000_000)
