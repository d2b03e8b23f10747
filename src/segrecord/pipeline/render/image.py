"""Rendering the image."""

from __future__ import annotations

import numpy as np

from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import pixel_kernels
from segrecord.pipeline.render.layers import Normalization, draw_layer, within


def render_image(
    plan: Plan,
    frame: int,
    normalization: Normalization,
    cover: np.ndarray | None,
    reduced: bool,
    out: np.ndarray,
) -> None:
    """Write one frame into [3, H, W]. `cover` says which layer shows at each pixel, if there are several."""
    if out.dtype == np.float16:
        out = out.view(np.uint16)
    draw_layer(plan.layers[0], frame, normalization, reduced, out)
    inner = plan.layers[0].rect()
    for fill in plan.fills:
        pixel_kernels.surround_with_color(inner, fill.rect(), fill.color, *normalization, out)
        inner = fill.rect()
    for level, layer in enumerate(plan.layers[1:], 1):
        shown = np.asarray(cover) == level
        rows, columns = np.flatnonzero(shown.any(axis=1)), np.flatnonzero(shown.any(axis=0))
        if len(rows):
            x0, y0, x1, y1 = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
            pasted = np.empty((3, y1 - y0, x1 - x0), out.dtype)
            draw_layer(within(layer, (x0, y0, x1, y1)), frame, normalization, reduced, pasted)
            np.copyto(out[:, y0:y1, x0:x1], pasted, where=shown[y0:y1, x0:x1])
