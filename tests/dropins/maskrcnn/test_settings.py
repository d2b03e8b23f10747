"""What the later releases of dataset.py have added, beside their own code."""

import ast
import copy
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml

from segrecord import maskrcnn
from segrecord.core.errors import ConfigError
from tests.dropins.clients import client_folder

DATASETS = {"maskrcnn_mobilenetv1": "src/dataset.py", "pointrend": "maskrcnn_pointrend/src/dataset.py"}


def functions(client):
    """The functions of a client's dataset.py, without running its imports."""
    tree = ast.parse((client_folder(client) / DATASETS[client]).read_text())
    tree.body = [node for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    names = {"re": re, "np": np, "cv2": cv2}
    exec(compile(tree, client, "exec"), names)
    return SimpleNamespace(**names), {node.name for node in tree.body}


def shipped_config(client):
    text = (client_folder(client) / "default_config.yaml").read_text()
    return SimpleNamespace(**next(yaml.safe_load_all(text)))


@pytest.mark.parametrize("client", DATASETS)
def test_it_has_every_function_and_repairs_the_config_as_the_client_does(client):
    original, names = functions(client)
    assert names - set(maskrcnn.__all__) == {"config_"}
    expected, config = original.config_(shipped_config(client)), shipped_config(client)
    expected.coco_classes = expected.coco_classes.tolist()
    assert maskrcnn.repair_config(config) is config
    assert config == expected
    assert maskrcnn.repair_config(config) == expected
    assert maskrcnn.repair_config(vars(shipped_config(client))) == vars(expected)


def test_a_config_of_plain_values_stays():
    config = shipped_config("maskrcnn_resnet50")
    assert maskrcnn.repair_config(copy.deepcopy(config)) == config


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "('background', 't-shirt', 'type_2', \"men's (old)\", '猫',)",
            ["background", "t-shirt", "type_2", "men's (old)", "猫"],
        ),
        ("(background, no, 7)", ["background", "no", "7"]),
    ],
)
def test_class_names_are_kept_whole(text, names):
    assert maskrcnn.repair_config(SimpleNamespace(coco_classes=text)).coco_classes == names


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("coco_classes", "('a', 'b"),
        ("mask_shape", "28"),
        ("roi_layer", "dict(a=b())"),
        ("warmup_ratio", "1/0"),
    ],
)
def test_text_that_spells_no_value_is_named(name, text):
    with pytest.raises(ConfigError, match=f"config.{name} cannot be"):
        maskrcnn.repair_config(SimpleNamespace(**{name: text}))


@pytest.mark.parametrize("shape", [(33, 47), (47, 33)])
def test_rescaling_equals_the_clients_but_for_the_shift_of_masks(shape):
    original, _ = functions("maskrcnn_mobilenetv1")
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    (mine, factor), expected = (each.rescale_with_tuple(image, (128, 76)) for each in (maskrcnn, original))
    np.testing.assert_array_equal(mine, expected[0])
    assert factor == expected[1]
    mask = image[..., 0]
    np.testing.assert_array_equal(
        maskrcnn.rescale_with_factor(mask, 3), original.rescale_with_factor(mask, 3)
    )
    assert maskrcnn.rescale_with_factor(mask, factor).shape == mine.shape[:2]
    assert maskrcnn.rescale_with_factor(np.arange(9)[None], 1 / 3).tolist() == [[1, 4, 7]]
