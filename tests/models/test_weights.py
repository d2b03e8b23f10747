"""Pretrained weights: under any normalisation, and through a mirror of the hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from mindspore import Tensor
from safetensors.numpy import save, save_file

from segrecord.config.output import OutputOptions
from segrecord.core.bands import Bands
from segrecord.core.errors import DataError
from segrecord.models.layers import ResNet
from segrecord.models.weights import load_backbone
from tests.models.test_models import timm_weights

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
INCEPTION = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}


@pytest.mark.parametrize(
    ("output", "stated"),
    [
        (OutputOptions(), None),
        (OutputOptions(channels="bgr"), None),
        (OutputOptions(mean=(0, 0, 0), std=(255, 255, 255)), None),
        (
            OutputOptions(mean=(103.5, 116.3, 123.7), std=(1, 2, 3), channels="bgr"),
            {"pretrained_cfg": INCEPTION},
        ),
        (OutputOptions(), INCEPTION),
    ],
)
def test_the_stem_gives_the_features_that_it_was_trained_to(tmp_path, output, stated):
    arrays, pixels = timm_weights(), np.random.default_rng(0).uniform(0, 255, (15, 15, 3))
    save_file(arrays, tmp_path / "model.safetensors")
    if stated:
        (tmp_path / "config.json").write_text(json.dumps({"num_classes": 1000, **stated}))
    levels = INCEPTION if stated else IMAGENET
    patch = ((pixels / 255 - levels["mean"]) / levels["std"])[3:10, 3:10]  # what the output (3, 3) sees
    summed = np.einsum("ocyx,yxc->o", arrays["conv1.weight"], patch)
    normed = (summed - arrays["bn1.running_mean"]) / np.sqrt(arrays["bn1.running_var"] + 1e-5)

    backbone = ResNet(10, 16).set_train(False)
    load_backbone(backbone, str(tmp_path), output)
    mean, std = output.mean or (123.675, 116.28, 103.53), output.std or (58.395, 57.12, 57.375)
    image = ((pixels[..., ::-1] if output.channels == "bgr" else pixels) - mean) / std
    features = backbone.bn1(backbone.conv1(Tensor(image.transpose(2, 0, 1)[None].astype(np.float32))))
    expected = normed * arrays["bn1.weight"] + arrays["bn1.bias"]
    np.testing.assert_allclose(features.asnumpy()[0, :, 3, 3], expected, atol=1e-4)


@pytest.mark.parametrize("text", ["{", '{"pretrained_cfg": {"std": [0, 1, 1]}}'])
def test_a_damaged_description_of_the_weights_is_named(tmp_path, text):
    save_file(timm_weights(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(DataError, match=r"config\.json"):
        load_backbone(ResNet(10, 16), str(tmp_path), OutputOptions())


@pytest.fixture
def mirror():
    """A hub that serves its files, but also passes on the headers that send a client to Xet's servers."""
    files = {
        "model.safetensors": save(timm_weights()),
        "config.json": json.dumps({"pretrained_cfg": INCEPTION}).encode(),
    }

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            content = files.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", len(content))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", 40 * "a")
            if self.path.endswith(".safetensors"):
                self.send_header("X-Xet-Hash", 64 * "b")
                self.send_header("X-Xet-Refresh-Route", f"{server.address}/where-is-xet")
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_the_weights_come_from_the_mirror_and_not_through_xet(mirror, shapes, tmp_path):
    def train(**variables):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables.update(HF_ENDPOINT=mirror.address, HF_HOME=str(tmp_path), HF_HUB_DISABLE_TELEMETRY="1")
        # The weights are those of another depth, so the run ends once it has them.
        settings = [f"training.folder={tmp_path}", "model.pretrained=some/resnet", "model.depth=18"]
        command = [sys.executable, "-m", "segrecord", "train", shapes / "config.yaml"]
        command += [f"--set={setting}" for setting in settings]
        environment = {**kept, **variables, "no_proxy": "127.0.0.1"}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300).stderr

    error = train(HF_HUB_DISABLE_XET="0")
    assert "/where-is-xet" in mirror.asked and "HF_ENDPOINT" in error and "HF_HUB_DISABLE_XET" in error
    mirror.asked.clear()
    assert "some/resnet does not fit" in train() and "/where-is-xet" not in mirror.asked
    (snapshot,) = tmp_path.glob("hub/*/snapshots/*")
    assert sorted(path.name for path in snapshot.iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("count", [1, 2, 4, 13])
def test_a_stem_for_other_bands_sees_equal_bands_as_that_gray_picture(tmp_path, count):
    arrays, gray = timm_weights(), np.random.default_rng(0).normal(size=(15, 15)).astype(np.float32)
    save_file(arrays, tmp_path / "model.safetensors")
    backbone = ResNet(10, 16, count).set_train(False)
    load_backbone(backbone, str(tmp_path), OutputOptions(stored=Bands(count, "uint16")))
    features = backbone.conv1(Tensor(np.tile(gray, (1, count, 1, 1)))).asnumpy()[0, :, 3, 3]
    np.testing.assert_allclose(
        features, np.einsum("ocyx,yx->o", arrays["conv1.weight"], gray[3:10, 3:10]), atol=1e-4
    )
