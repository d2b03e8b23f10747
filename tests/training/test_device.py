import pytest

from segrecord.training import device
from tests.training.runs import tiny


@pytest.mark.parametrize(
    ("environment", "number"),
    [
        ({}, None),
        ({"DEVICE_ID": "3", "RANK_ID": "11"}, 3),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "5"}, 5),
        ({"MS_ROLE": "MS_WORKER", "DEVICE_ID": "3"}, None),
    ],
)
def test_a_rank_takes_the_device_that_its_launcher_names(monkeypatch, environment, number):
    monkeypatch.setattr(device.os, "environ", environment)
    assert device.device_number() == number


@pytest.mark.parametrize(
    "environment",
    [{"RANK_ID": "1", "RANK_SIZE": "2"}, {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}],
)
def test_cpu_ranks_of_another_launcher_are_told_to_use_msrun(run, shapes, tmp_path, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    result = run("train", *tiny(shapes, tmp_path, "device=CPU"))
    assert result.status == 2 and "--devices" in result.err
