"""The PyTorch example, under torchrun."""

import importlib.util
import json
import subprocess
import sys

import pytest

from segrecord.demo import project
from tests.conftest import ROOT, unavailable

pytestmark = pytest.mark.slow


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *local, ROOT / "examples/torch_loop.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_two_ranks_that_are_resumed_reach_the_weights_of_one_unbroken_rank(tmp_path, monkeypatch):
    if not importlib.util.find_spec("torch"):
        unavailable("PyTorch")
    import torch

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    project.create(tmp_path, {"train": 12, "val": 2})
    for name, batch_size in (("one", 4), ("two", 2)):
        keys = {"base": "semantic/config.yaml", "batch_size": batch_size, "training": {"epochs": 3}}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(keys))

    torchrun(1, tmp_path / "one.yaml", tmp_path / "one")
    torchrun(2, tmp_path / "two.yaml", tmp_path / "two", 4)
    broken = torch.load(tmp_path / "two/last.pt")
    assert (broken["loader"]["epoch"], broken["loader"]["consumed"]) == (1, 4)
    torchrun(2, tmp_path / "two.yaml", tmp_path / "two")

    one, two = (torch.load(tmp_path / name / "last.pt") for name in ("one", "two"))
    assert one["loader"] == two["loader"] and (two["loader"]["epoch"], two["loader"]["consumed"]) == (3, 0)
    torch.testing.assert_close(two["network"], one["network"], atol=1e-5, rtol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(broken["network"], one["network"], atol=1e-3, rtol=0)
