import math

import numpy as np
import pytest
from mindspore import Tensor
from safetensors.numpy import save_file

import segrecord
from segrecord.config.models import config_for
from segrecord.config.output import OutputOptions
from segrecord.core.errors import ConfigError
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.models.enet import ENet
from segrecord.models.factory import ModelInputs, create_model
from segrecord.models.layers import ResNet
from segrecord.models.unet import UNet
from segrecord.models.weights import load_backbone
from segrecord.pipeline.loader import Loader
from tests.training.runs import weights


def size(model):
    return sum(parameter.size for parameter in model.trainable_params())


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "published", "features"), [(18, 11_689_512, 512), (50, 25_557_032, 2048)])
def test_resnets_have_their_published_sizes(depth, published, features):
    assert size(ResNet(depth, 64)) == published - (features + 1) * 1000  # less ImageNet's classifier


@pytest.mark.slow
def test_enet_has_the_papers_size_takes_any_canvas_and_ignores_ignored_pixels():
    model, rng = ENet(64, np.arange(1.0, 20)).set_train(False), np.random.default_rng(0)
    assert 0.34e6 < size(model) < 0.39e6
    labels = rng.choice([0, 7, 18, 255], (1, 19, 29)).astype(np.int32)
    arrays = {"image": rng.random((1, 3, 19, 29), np.float32), "label_map": labels}
    batch = {**{name: Tensor(array) for name, array in arrays.items()}, "noise": None}
    logits = model.logits(batch["image"], None).asnumpy()[0].astype(np.float64)
    known = labels[0] != 255
    wanted, scores = labels[0][known], logits[:, known]
    errors = np.log(np.exp(scores).sum(0)) - scores[wanted, np.arange(len(wanted))]
    assert float(model(batch)) == pytest.approx(np.average(errors, weights=wanted + 1), rel=1e-4)
    assert (model.predict(batch)["label_map"].asnumpy()[0] == logits.argmax(0)).all()


def first_batch(shapes, *settings):
    config = segrecord.load_config(shapes / "config.yaml", ["batch_size=2", *settings])
    model = create_model(config, segrecord.open(shapes / "records/train").labels, (128, 128))
    config = config_for(model, config)
    return model, ModelInputs(config, model), next(Loader(config, "train").batches())


@pytest.mark.parametrize("form", ["dense", "packed"])
def test_mask_rcnn_gets_the_same_from_every_form_of_output(shapes, form):
    _, inputs, batch = first_batch(shapes, f"output.masks={form}", "output.dtype=uint8")
    _, _, expected = first_batch(shapes)
    given = inputs(batch)
    np.testing.assert_allclose(given["image"].asnumpy(), expected["image"], atol=1e-5)
    assert expected["mask"].any() and np.array_equal(given["mask"].asnumpy(), expected["mask"])


def test_a_canvas_that_no_machine_could_train_on_is_refused(shapes):
    config = segrecord.load_config(shapes / "semantic/config.yaml")
    with pytest.raises(ConfigError, match=r"batch_size \(4\) times the canvas .* \(15000x15000\)"):
        create_model(config, LabelSpace.of_names(Task.SEMANTIC, ["a", "b"]), (15000, 15000))


def test_an_image_without_objects_teaches_only_background(shapes):
    model, inputs, batch = first_batch(shapes)
    batch["valid_num"][:], batch["label"][:], batch["box"][:] = False, -1, 0
    losses = dict(zip(model.loss_names, map(float, model.set_train()(inputs(batch, 0, range(2))))))
    expected = {"rpn_class": math.log(2), "rpn_box": 0, "class": math.log(5), "box": 0, "mask": 0}
    assert losses == pytest.approx(expected, rel=0.1)


def timm_weights():
    """Random weights under the names and shapes that timm gives a ResNet-10 of width 16."""
    shapes, norms, inputs = {"conv1.weight": (16, 3, 7, 7), "fc.weight": (1000, 128)}, {"bn1": 16}, 16
    for stage, width in enumerate((16, 32, 64, 128), 1):
        block = f"layer{stage}.0"
        shapes[f"{block}.conv1.weight"] = width, inputs, 3, 3
        shapes[f"{block}.conv2.weight"] = width, width, 3, 3
        norms.update({f"{block}.bn1": width, f"{block}.bn2": width})
        if stage > 1:
            shapes[f"{block}.downsample.0.weight"], norms[f"{block}.downsample.1"] = (
                (width, inputs, 1, 1),
                width,
            )
        inputs = width
    for norm, width in norms.items():
        shapes.update({f"{norm}.{part}": width for part in ("weight", "bias", "running_mean", "running_var")})
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(-0.1, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    arrays.update({name: array + 1 for name, array in arrays.items() if array.ndim == 1})
    return {**arrays, "bn1.num_batches_tracked": np.array([5])}


@pytest.mark.slow
def test_a_pretrained_backbone_is_loaded_and_its_early_layers_and_norms_stay(run, shapes, tmp_path):
    start = timm_weights()
    save_file(start, tmp_path / "model.safetensors")
    settings = [f"training.folder={tmp_path}", f"model.pretrained={tmp_path}", "output.channels=bgr"]
    settings += ["output.mean=[103.53, 116.28, 123.675]", "output.std=[57.375, 57.12, 58.395]"]
    settings += ["training.epochs=1", "training.compile=false", "train.split=val"]
    assert run("train", shapes / "config.yaml", *(f"--set={each}" for each in settings)).status == 0
    end = weights(tmp_path)
    assert end["backbone.conv1.weight"] == start["conv1.weight"][:, ::-1].tolist()
    assert end["backbone.layer3.0.bn2.moving_variance"] == start["layer3.0.bn2.running_var"].tolist()
    assert end["backbone.layer3.0.downsample.1.gamma"] == start["layer3.0.downsample.1.weight"].tolist()
    assert 0 < np.abs(end["backbone.layer2.0.conv1.weight"] - start["layer2.0.conv1.weight"]).max() < 0.01


def test_weights_that_do_not_fit_or_are_absent_are_refused(tmp_path):
    with pytest.raises(ConfigError) as raised:
        load_backbone(ResNet(10, 16), str(tmp_path), OutputOptions())
    assert raised.value.item == "model.pretrained" and "there is no file" in raised.value.cause
    save_file(timm_weights(), tmp_path / "model.safetensors")
    with pytest.raises(ConfigError, match=r"layer1\.1\.bn1\.bias is absent there"):
        load_backbone(ResNet(18, 16), str(tmp_path), OutputOptions())


def test_the_unet_takes_any_canvas_and_its_losses_pass_over_ignored_pixels():
    model, rng = UNet(10, 16, np.arange(1.0, 5), bands=2).set_train(False), np.random.default_rng(0)
    labels = rng.choice([0, 1, 3, 255], (1, 19, 45)).astype(np.int32)
    batch = {"image": Tensor(rng.random((1, 2, 19, 45), np.float32)), "label_map": Tensor(labels)}
    logits = model.logits(batch["image"]).asnumpy()[0].astype(np.float64)
    wanted = labels[labels != 255]
    chances = np.exp(logits[:, labels[0] != 255])
    chances /= chances.sum(0)
    entropy = np.average(-np.log(chances[wanted, np.arange(len(wanted))]), weights=wanted + 1)
    dice = [
        2 * chances[n, wanted == n].sum() / (chances[n].sum() + (wanted == n).sum() + 1) for n in (0, 1, 3)
    ]
    assert list(map(float, model(batch))) == pytest.approx([entropy, 1 - np.mean(dice)], rel=1e-4)
    assert (model.predict(batch)["label_map"].asnumpy()[0] == logits.argmax(0)).all()
    batch["label_map"] = Tensor(np.full_like(labels, 255))
    assert list(map(float, model(batch))) == [0, 0]
