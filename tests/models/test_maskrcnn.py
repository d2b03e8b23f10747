"""Each piece of Mask R-CNN against a slow, obvious form."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor
from pycocotools import mask as coco_mask

from segrecord.config.experiment import ModelOptions
from segrecord.models import boxes
from segrecord.models.boxes import draw, mask_targets, overlaps
from segrecord.models.maskrcnn import ProposalNetwork, RoIAlign, level_sizes


def floats(values):
    return Tensor(np.asarray(values, np.float32))


def random_boxes(rng, shape, reach=60, side=(2, 30)):
    low = rng.uniform(0, reach, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(*side, (*shape, 2))], -1).astype(np.float32)


def coco_iou(these, those):
    def xywh(corners):
        return np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).astype(np.float64)

    return coco_mask.iou(xywh(these), xywh(those), [0] * len(those))


@pytest.mark.parametrize("on_cpu", [True, False])
def test_overlaps_equal_pycocotools_and_crowds_shield_what_they_cover(monkeypatch, on_cpu):
    monkeypatch.setattr(boxes, "_on_cpu", lambda: on_cpu)
    rng = np.random.default_rng(0)
    candidates, objects = random_boxes(rng, (2, 50)), random_boxes(rng, (2, 3))
    objects[:, 1], objects[:, 2] = (0, 0, 40, 100), (0, 0, 100, 100)
    labels, valid = np.array([[1, 2, -1]] * 2, np.int32), np.array([[True, False, False]] * 2)
    iou, clear = overlaps(floats(candidates), floats(objects), Tensor(labels), Tensor(valid))
    for image in range(2):
        expected = coco_iou(objects[image, :1], candidates[image])
        np.testing.assert_allclose(iou.asnumpy()[image, :1], expected, atol=1e-5)
    assert not iou.asnumpy()[:, 1:].any()
    assert (clear.asnumpy() == ((candidates[..., 0] + candidates[..., 2]) / 2 > 40)).all()


def test_deltas_are_the_papers_and_decode_undoes_them():
    deltas = boxes.encode(floats([[[15, 10, 35, 20]]]), floats([[[10, 10, 20, 30]]]))
    np.testing.assert_allclose(deltas.asnumpy()[0, 0], [1, -0.25, np.log(2), np.log(0.5)], rtol=1e-6)
    back = boxes.decode(deltas, floats([[[10, 10, 20, 30]]]), 100, 32)
    np.testing.assert_allclose(back.asnumpy()[0, 0], [15, 10, 32, 20], rtol=1e-6)


def test_suppression_equals_the_greedy_loop_even_with_tied_scores():
    rng = np.random.default_rng(1)
    corners = random_boxes(rng, (3, 150), reach=25, side=(3, 20))
    scores = -np.sort(-rng.random((3, 150)).round(1)).astype(np.float32)
    found = boxes.Suppression(0.5)(floats(corners), floats(scores)).asnumpy()
    for image in range(3):
        iou, kept = coco_iou(corners[image], corners[image]), []
        for index in range(150):
            if not (iou[index, kept] > 0.5).any():
                kept.append(index)
        assert 20 < len(kept) < 130
        assert np.flatnonzero(found[image] >= 0).tolist() == kept


@pytest.mark.parametrize("count", [7, 150])
def test_each_class_is_suppressed_on_its_own_however_large_its_label(count):
    rng = np.random.default_rng(4)
    corners = 1200 + random_boxes(rng, (2, 150), reach=15, side=(8, 20))
    labels = rng.choice([1, 26, 51, 1203], (2, 150)).astype(np.int32)
    scores = rng.random((2, 150), np.float32)
    best = boxes.best_per_class(floats(corners), Tensor(labels), floats(scores), 0.5, count)
    for image, (values, chosen) in enumerate(zip(*(each.asnumpy() for each in best))):
        iou, kept = coco_iou(corners[image], corners[image]), []
        for index in np.argsort(-scores[image]):
            if not ((iou[index, kept] > 0.5) & (labels[image, kept] == labels[image, index])).any():
                kept.append(index)
        assert 20 < len(kept) < 130 and (iou[np.ix_(kept, kept)] > 0.5).sum() > len(kept)
        assert chosen[values >= 0].tolist() == kept[:count]
        assert values.tolist() == [*scores[image, kept].tolist(), *[-1] * count][:count]


@pytest.mark.parametrize(("positives", "negatives"), [(0, 100), (2, 100), (30, 100), (3, 5), (0, 0)])
def test_draw_takes_what_there_is_up_to_its_quotas(positives, negatives):
    rng = np.random.default_rng(2)
    kind = rng.permutation(np.repeat([1, 2, 0], [positives, negatives, 200 - positives - negatives]))[None]
    drawn = draw(Tensor(kind == 1), Tensor(kind == 2), floats(rng.random((1, 200))), 16, 4)
    index, positive, used = (each.asnumpy()[0] for each in drawn)
    taken = min(positives, 4)
    assert positive.tolist() == [1] * taken + [0] * (16 - taken)
    assert kind[0, index[used > 0]].tolist() == [1] * taken + [2] * min(negatives, 16 - taken)
    assert len(set(index[used > 0])) == used.sum()


def test_mask_targets_show_the_object_from_the_roi():
    mask = np.zeros((1, 2, 40, 40), bool)
    mask[0, 1, :10, 20:] = True  # x from 30 to 50 and y from 20 to 25, given its box
    objects = floats([[[0, 0, 1, 1], [10, 20, 50, 40]]])
    view = mask_targets(floats([[[26, 16, 54, 30]]]), Tensor([[1]], ms.int32), objects, Tensor(mask), 28)
    expected = np.zeros((28, 28))
    expected[8:18, 4:24] = 1
    np.testing.assert_array_equal(view.asnumpy()[0], expected)


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("samples", [1, 2])
def test_roi_align_reads_bin_centres_on_the_right_level_and_image(samples, accelerated):
    """Bilinear sampling is exact on features that hold their own coordinates."""
    height, width, levels = 200, 330, []
    for level, (rows, columns) in enumerate(level_sizes(height, width)[:4]):
        ys, xs = (np.mgrid[:rows, :columns] + 0.5) * (4 << level)
        levels.append(floats([[xs, ys, xs * 0 + level, xs * 0 + image] for image in range(2)]))
    rois = np.array([[33.3, 21.7, 48, 40], [50, 30, 75.5, 60], [100, 20, 180, 70], [40, 30, 290, 170]])
    align = RoIAlign(height, width, 20, samples, accelerated)
    pooled = align(align.sheet(levels), floats([rois, rois]), 7).asnumpy().reshape(2, 4, 7, 7, 4)
    centres = (np.arange(7) + 0.5) / 7
    for image, level in np.ndindex(2, 4):
        left, top, right, bottom = rois[level]
        xs, ys = np.meshgrid(left + centres * (right - left), top + centres * (bottom - top))
        expected = np.stack([xs, ys, xs * 0 + level, xs * 0 + image], -1)
        np.testing.assert_allclose(pooled[image, level], expected, atol=2e-3)


def test_roi_aligns_gradient_is_its_transpose():
    rng = np.random.default_rng(3)
    align, rois = RoIAlign(64, 96, 12, 2), floats(random_boxes(rng, (2, 9), reach=20, side=(1, 44)))
    levels = [floats(rng.random((2, 3, *size))) for size in level_sizes(64, 96)[:4]]
    weights = floats(rng.random((18, 7, 7, 3)))

    def total(*levels):
        return (align(align.sheet(levels), rois, 7) * weights).sum()

    gradients = ms.grad(total, (0, 1, 2, 3))(*levels)
    through_gradient = sum(float((level * each).sum()) for level, each in zip(levels, gradients))
    assert through_gradient == pytest.approx(float(total(*levels)), rel=1e-4)


@pytest.mark.parametrize("samples", [1, 2])
def test_the_operators_for_accelerators_and_for_the_cpu_agree_with_their_gradients(samples):
    rng = np.random.default_rng(5)
    rois = random_boxes(rng, (2, 20), reach=60, side=(0.5, 70)).clip(0, [99, 70] * 2)
    rois[0, :4] = [[0, 0, 0, 0], [0, 0, 99, 70], [0, 5, 4, 6], [98, 69, 99, 70]]  # padding, and the borders
    levels = [floats(rng.random((2, 3, *size))) for size in level_sizes(70, 99)[:4]]
    weights = floats(rng.random((40, 7, 7, 3)))

    def pooled_and_gradients(align):
        def total(*levels):
            pooled = align(align.sheet(levels), floats(rois), 7)
            return (pooled * weights).sum(), pooled

        (_, pooled), gradients = ms.value_and_grad(total, (0, 1, 2, 3), has_aux=True)(*levels)
        return [each.asnumpy() for each in (pooled, *gradients)]

    results = [pooled_and_gradients(RoIAlign(70, 99, 8, samples, each)) for each in (False, True)]
    for cropped, aligned in zip(*results):
        assert cropped.max() > 0.5
        np.testing.assert_allclose(aligned, cropped, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("target", "accelerated"), [("CPU", False), ("GPU", True), ("Ascend", True)])
def test_the_device_chooses_the_operator(monkeypatch, target, accelerated):
    monkeypatch.setattr(ms, "get_context", {"device_target": target}.get)
    assert RoIAlign(64, 64, 8, 2).accelerated is accelerated


def test_the_best_anchor_is_proposed_first_at_its_own_place():
    rpn = ProposalNetwork(ModelOptions(channels=4, proposals=20, rois=8), 100, 160)
    outputs = np.zeros((1, rpn.anchor_count, 5), np.float32)
    outputs[0, 25 * 40 * 3 + (6 * 20 + 9) * 3 + 1, 0] = 5  # stride 8, row 6, column 9, the square one
    proposals, real = rpn.propose(floats(outputs))
    np.testing.assert_allclose(proposals.asnumpy()[0, 0], [76 - 32, 52 - 32, 76 + 32, 52 + 32])
    assert real.asnumpy()[0, 0]
