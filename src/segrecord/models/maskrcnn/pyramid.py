"""The feature pyramid, and RoIAlign over it."""

from __future__ import annotations

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from segrecord.models.layers import conv
from segrecord.models.maskrcnn.boxes import area

STRIDES = (4, 8, 16, 32, 64)


def level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """The height and width of each level for a canvas."""
    return [(-(-height // stride), -(-width // stride)) for stride in STRIDES]


class Pyramid(nn.Cell):
    """FPN: the backbone's four stages become five levels of equal width."""

    def __init__(self, inputs: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.lateral = nn.CellList([conv(n, channels, 1, bias=True, std=(2 * n) ** -0.5) for n in inputs])
        std = (9 * channels) ** -0.5
        self.output = nn.CellList([conv(channels, channels, 3, bias=True, std=std) for _ in inputs])

    def construct(self, stages: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        merged = self.lateral[3](stages[3])
        coarsest = self.output[3](merged)
        levels = [coarsest, ops.MaxPool(1, 2, "valid")(coarsest)]
        for stage in (2, 1, 0):
            above = ops.ResizeNearestNeighbor(stages[stage].shape[2:])(merged)
            merged = self.lateral[stage](stages[stage]) + above
            levels = [self.output[stage](merged), *levels]
        return tuple(levels)


class RoIAlign(nn.Cell):
    """Aligned RoIAlign, each box reading the level that suits its size.

    With fixed shapes the usual way is to pool every box from all four levels and discard three.
    Here the levels are laid one under another on a sheet, and one operator reads the sheet once.
    A border of zeros keeps the levels apart.

    On a CPU that operator is `CropAndResize`. Ascend would run it on its slow AI CPU, so accelerators use
    `ROIAlign`. `accelerated` overrides that choice.
    """

    def __init__(
        self, height: int, width: int, finest: float, samples: int, accelerated: bool | None = None
    ) -> None:
        super().__init__()
        self.accelerated = ms.get_context("device_target") != "CPU" if accelerated is None else accelerated
        sizes = level_sizes(height, width)[:4]
        tops = np.cumsum([1] + [rows + 1 for rows, _ in sizes])
        self.sheet_size = (int(tops[-1]), sizes[0][1] + 2)
        self.pads = tuple(
            ((0, 0), (0, 0), (int(level == 0), 1), (1, self.sheet_size[1] - 1 - columns))
            for level, (_, columns) in enumerate(sizes)
        )
        self.scales = Tensor([[1 / stride] for stride in STRIDES[:4]], ms.float32)
        self.origins = Tensor([[0.5, top - 0.5] for top in tops[:4]], ms.float32)
        self.area_limits = Tensor([(finest * 2**level) ** 2 for level in range(3)], ms.float32)
        self.last = Tensor([self.sheet_size[1] - 1, self.sheet_size[0] - 1], ms.float32)
        self.samples = samples

    def sheet(self, levels: tuple[Tensor, ...]) -> Tensor:
        """The four finest levels as one image, in the layout that the operator reads."""
        sheet = ops.concat([ops.Pad(self.pads[n])(levels[n]) for n in range(4)], 2).astype(ms.float32)
        return sheet if self.accelerated else sheet.transpose(0, 2, 3, 1)

    def construct(self, sheet: Tensor, boxes: Tensor, size: int) -> Tensor:
        """Features [B x R, size, size, C] of [B, R, 4] boxes."""
        batch, count = boxes.shape[:2]
        boxes = boxes.reshape(-1, 4)
        level = (area(boxes).expand_dims(1) >= self.area_limits).astype(ms.float32).sum(1).astype(ms.int32)
        low, high = ops.split(boxes * ops.gather(self.scales, level, 0), 2, 1)
        origin = ops.gather(self.origins, level, 0)
        image = ops.arange(batch * count, dtype=ms.int32) // count
        if self.accelerated:
            return self._align(sheet, image, origin + low, origin + high, size)
        inset = (high - low) * (0.5 / (size * self.samples))
        return self._crop(sheet, image, origin + low + inset, origin + high - inset, size)

    def _align(self, sheet: Tensor, image: Tensor, start: Tensor, end: Tensor, size: int) -> Tensor:
        """`start` and `end` are the boxes' corners on the sheet.

        The operator's gradient always assumes `roi_end_mode` 1, which adds 1 to the far corner. It leaves the
        output of a box at x = 0 unset, and the sheet's border keeps boxes from there.
        """
        rois = ops.concat((image.astype(ms.float32).expand_dims(1), start, end - 1), 1)
        pooled = ops.ROIAlign(size, size, 1.0, self.samples, 1)(sheet, ops.stop_gradient(rois))
        return pooled.transpose(0, 2, 3, 1)

    def _crop(self, sheet: Tensor, image: Tensor, first: Tensor, last: Tensor, size: int) -> Tensor:
        """`first` and `last` are the outermost sample points on the sheet."""
        (x0, y0), (x1, y1) = ops.unstack(first / self.last, 1), ops.unstack(last / self.last, 1)
        corners, points = ops.stop_gradient(ops.stack((y0, x0, y1, x1), 1)), size * self.samples
        crops = ops.CropAndResize()(sheet, corners, image, (points, points))
        if self.samples == 1:
            return crops
        bins = crops.reshape(image.shape[0] * size, self.samples, size, self.samples, -1)
        return bins.mean((1, 3)).reshape(image.shape[0], size, size, -1)
