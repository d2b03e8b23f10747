"""Reading the Python expressions that mobilenetv1's and PointRend's YAML files hold as text."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, TypeVar

from ruamel.yaml import YAML, YAMLError

from segrecord.core.errors import ConfigError

T = TypeVar("T")


def repair_config(config: T) -> T:
    """Do the work of ModelZoo's `config_()`, which its network needs, and return the same config.

    `coco_classes`, `feature_shapes`, `mask_shape`, `roi_layer` and `warmup_ratio` become the values that
    their text spells. Those that are values already stay, so a second call changes nothing.
    """
    for name, (parse, example) in _EXPRESSIONS.items():
        text = config.get(name) if isinstance(config, dict) else getattr(config, name, None)
        if isinstance(text, list) and text and str(text[0]).startswith("("):  # YAML splits pairs at commas.
            text = f"[{', '.join(map(str, text))}]"
        if not isinstance(text, str):
            continue
        try:
            value = parse(text.strip())
        except (ArithmeticError, SyntaxError, TypeError, ValueError, YAMLError):
            raise ConfigError(
                f"config.{name} cannot be {text!r}", f"Write it as in `{name}: {example}`."
            ) from None
        if isinstance(config, dict):
            config[name] = value
        else:
            setattr(config, name, value)
    return config


def _names(text: str) -> list[str]:
    """With or without quotes, as ModelZoo takes them."""
    names = YAML(typ="base").load(f"[{text[1:-1] if text.startswith(('(', '[')) else text}]")
    if not all(isinstance(name, str) for name in names):
        raise ValueError(text)
    return names


def _pair(value: Any) -> tuple[int, int]:
    height, width = ast.literal_eval(value) if isinstance(value, str) else value
    return int(height), int(width)


def _pairs(text: str) -> list[tuple[int, int]]:
    return [_pair(each) for each in ast.literal_eval(text)]


def _keywords(text: str) -> dict[str, Any]:
    call = ast.parse(text, mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError(text)
    return {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}


def _fraction(text: str) -> float:
    above, slash, below = text.partition("/")
    return float(above) / (float(below) if slash else 1)


_EXPRESSIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "coco_classes": (_names, "('background', 'person')"),
    "feature_shapes": (_pairs, "[(192, 320), (96, 160)]"),
    "mask_shape": (_pair, "(28, 28)"),
    "roi_layer": (_keywords, "dict(type='RoIAlign', out_size=7, mask_out_size=14, sample_num=2)"),
    "warmup_ratio": (_fraction, "1/3.0"),
}
