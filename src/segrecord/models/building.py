"""From a config to its model."""

from __future__ import annotations

import inspect

import mindspore as ms
import numpy as np
from mindspore import nn

from segrecord.config import Config, plugins
from segrecord.core.errors import ConfigError
from segrecord.models.enet import ENet, class_weights
from segrecord.models.maskrcnn.model import MaskRCNN
from segrecord.store.manifest import Manifest

_BUILT_IN = {"instance": "maskrcnn", "semantic": "enet"}


def build_model(config: Config, manifest: Manifest, size: tuple[int, int], half: bool = False) -> nn.Cell:
    """The model for a canvas of `size`, with seeded weights. With `half` it multiplies in float16."""
    seed = config.seed % (2**31 - 1) + 1  # MindSpore takes 0 to mean "no seed".
    ms.set_seed(seed)
    np.random.seed(seed)  # Some of its initialisers draw from NumPy's global generator.
    model = _construct(config, manifest, size)
    model.init_parameters_data()
    model.update_parameters_name()
    if half:
        for _, cell in model.cells_and_names():
            if isinstance(cell, (nn.Conv2d, nn.Conv2dTranspose, nn.Dense)):
                cell.to_float(ms.float16)
    return model


def _construct(config: Config, manifest: Manifest, size: tuple[int, int]) -> nn.Cell:
    options, suitable = config.model, _BUILT_IN.get(manifest.task)
    name = options.name or suitable
    if options.pretrained and name != "maskrcnn":
        raise ConfigError(f"{config.path}: model.pretrained is for the built-in Mask R-CNN only. Remove it.")
    if name and ":" in name:
        return _plug_in(name, config, manifest, size)
    if name is None or name != suitable:
        choice = f"{suitable}, or to " if suitable else ""
        raise ConfigError(
            f"{config.path}: {name or 'a built-in model'} cannot learn from {manifest.task} records, which "
            f"{config.records} holds. Set model.name to {choice}a model of your own, as module:factory."
        )
    if options.options:
        raise ConfigError(
            f"{config.path}: model.options is for a module:factory model, not {name}. Remove it."
        )
    if name == "maskrcnn":
        if len(manifest.classes) < 2:
            raise ConfigError(
                f"{config.records} has no class but the background, so there is nothing to detect."
            )
        return MaskRCNN(options, len(manifest.classes), size, config.output.max_instances)
    pixels = [manifest.statistics.class_pixels.get(label, 0) for label in range(len(manifest.classes))]
    return ENet(options.width, class_weights(np.array(pixels, np.float64)))


def _plug_in(name: str, config: Config, manifest: Manifest, size: tuple[int, int]) -> nn.Cell:
    factory, arguments = plugins.load(name), (list(manifest.classes), size)
    try:
        inspect.signature(factory).bind(*arguments, **config.model.options)
    except TypeError as error:
        raise ConfigError(
            f"{config.path}: cannot call {name}(classes, size, **model.options): {error}. "
            "Change the factory or model.options."
        ) from None
    model = factory(*arguments, **config.model.options)
    if not isinstance(model, nn.Cell):
        raise ConfigError(f"{name} returned {type(model).__name__}. It must return a mindspore.nn.Cell.")
    return model
