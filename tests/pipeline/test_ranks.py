"""Ranks and threads, from a launcher's variables."""

from types import SimpleNamespace

import pytest

from segrecord.core import parallel
from segrecord.core.errors import UsageError
from segrecord.pipeline import ranks

OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = {**BATCH_SCRIPT, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
TORCHRUN = {"RANK": "6", "WORLD_SIZE": "8"}
EIGHT = {"RANK_ID": "3", "RANK_SIZE": "8"}


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Stands in for a host with these cores, of which this process may use some, and these cgroup files."""

    def host(variables, cores=24, affinity=None, own="", files=()):
        monkeypatch.setattr("os.environ", variables)
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(affinity or cores)))
        monkeypatch.setattr(parallel, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(parallel, "_GROUPS", tmp_path)
        for name, text in {"own": own, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return host


@pytest.mark.parametrize(
    ("variables", "expected", "workers"),
    [
        ({}, (0, 1), 16),
        ({"RANK_ID": "3", "MS_WORKER_NUM": "4", "MS_ROLE": "MS_WORKER"}, (3, 4), 6),
        ({"RANK_ID": "9", "RANK_SIZE": "16"}, (9, 16), 3),
        (OPEN_MPI, (5, 6), 12),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "RANK_SIZE": "2"}, (1, 2), 12),
        ({"RANK": "6", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}, (6, 8), 6),
    ],
)
def test_launchers(host, variables, expected, workers):
    host(variables)
    assert (ranks.from_launcher(torch_first=True), ranks.auto_workers()) == (expected, workers)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (TORCHRUN, (6, 8)),
        (SRUN, (0, 4)),
        ({**SRUN, "SLURM_PROCID": "3"}, (3, 4)),
        ({**SRUN, "SLURM_PROCID": "3", "WORLD_SIZE": "4"}, (3, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 4)),
        (BATCH_SCRIPT, (0, 1)),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}, (0, 1)),  # salloc's shell
        ({**SRUN, "SLURM_STEP_NUM_TASKS": "1"}, (0, 1)),
        ({**SRUN, "SLURM_PTY_PORT": "40000"}, (0, 1)),
        ({**SRUN, **TORCHRUN}, (6, 8)),
        ({**SRUN, "RANK_ID": "9", "MS_WORKER_NUM": "16"}, (9, 16)),
        ({**BATCH_SCRIPT, **OPEN_MPI}, (5, 6)),
        ({"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "4"}, (1, 4)),
    ],
)
def test_loaders_and_datasets_take_the_innermost_launcher_s_rank(host, variables, expected):
    host(variables)
    assert ranks.resolve(None, None) == ranks.resolve(None, None, torch_first=True) == expected


def test_each_framework_prefers_its_own_launcher(host):
    host({**TORCHRUN, **EIGHT})
    assert (ranks.resolve(None, None), ranks.resolve(None, None, torch_first=True)) == ((3, 8), (6, 8))


@pytest.mark.parametrize(
    ("variables", "world_size", "message"),
    [
        ({"RANK_SIZE": "8"}, None, "RANK_SIZE is 8 but RANK_ID is not set"),
        ({**SRUN, "WORLD_SIZE": "32"}, None, "WORLD_SIZE is 32 but RANK is not set"),
        ({"LOCAL_RANK": "1", "NODE_RANK": "1", "WORLD_SIZE": "4"}, None, "in train_dataloader"),
        ({}, 2, "world_size is 2 but no launcher gives a rank"),
    ],
)
def test_a_size_without_a_rank_is_refused(host, variables, world_size, message):
    host(variables)
    with pytest.raises(UsageError, match=message):
        ranks.resolve(None, world_size)
    assert ranks.resolve(1, 2) == (1, 2)


@pytest.mark.parametrize(
    ("variables", "cores", "affinity", "workers"),
    [({}, 192, 192, 16), (EIGHT, 192, 24, 16), (EIGHT, 96, 12, 12), (EIGHT, 96, 96, 12), (EIGHT, 4, 4, 1)],
)
def test_workers_have_a_cap_and_a_pinned_rank_keeps_its_cores(host, variables, cores, affinity, workers):
    host(variables, cores, affinity)
    assert ranks.auto_workers() == workers


@pytest.mark.parametrize(
    ("variables", "own", "files", "workers"),
    [
        ({}, "0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ({}, "0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ({}, "0::/pod/box\n", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        (EIGHT, "0::/\n", {"cpu.max": "1600000 100000\n"}, 2),
        ({}, "3:cpu:/docker/a\n", {"cpu/cpu.cfs_quota_us": "500000\n", "cpu/cpu.cfs_period_us": "100000"}, 5),
        ({}, "3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_workers_keep_within_a_cgroup_s_quota(host, variables, own, files, workers):
    host(variables, 192, own=own, files=files)
    assert ranks.auto_workers() == workers


V2 = {"job/memory.current": "700\n", "job/memory.stat": "anon 400\nactive_file 100\ninactive_file 200\n"}
V1 = {
    "memory/memory.usage_in_bytes": "700\n",
    "memory/memory.stat": "inactive_file 9\ntotal_inactive_file 50\n",
}


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        ("", {}, 5000),
        ("0::/job/task", {**V2, "job/memory.max": "1000\n", "job/task/memory.max": "max\n"}, 600),
        ("0::/job", {**V2, "job/memory.max": "max\n", "job/memory.high": "900\n"}, 500),
        ("0::/job", {**V2, "job/memory.max": "90000\n"}, 5000),
        ("0::/job", {**V2, "job/memory.high": "300\n"}, 0),
        ("4:memory:/docker/1\n1:cpu:/", {**V1, "memory/memory.limit_in_bytes": "1000\n"}, 350),
    ],
)
def test_free_memory_is_within_every_control_group(host, monkeypatch, own, files, free):
    host({}, own=own, files=files)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    assert parallel.free_memory() == free
