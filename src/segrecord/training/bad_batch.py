"""Telling the user which samples gave a loss that is not finite, and how to look at them."""

from __future__ import annotations

import shlex

from segrecord.config import Config, dump_config
from segrecord.core.files import atomic_write
from segrecord.pipeline.sampler import FILLER, Sampler
from segrecord.training.checkpoint import Progress
from segrecord.training.cluster import Cluster, SharedError
from segrecord.training.folder import FAILED_CONFIG, run_folder
from segrecord.training.step import NotFinite
from segrecord.views.view import View

_RANKS_SHOWN = 4
_DIVERGED = "If they look right, training diverged: lower training.lr, or raise training.warmup_steps."


def explain(failure: NotFinite, config: Config, view: View, at: Progress, cluster: Cluster) -> SharedError:
    """The error for the step after `at`. Every rank calls this, and gets the same."""
    # The run's config.yaml would not do: it lacks the --set values if the run was started from it.
    config_file = run_folder(config) / FAILED_CONFIG
    if cluster.leads:
        with atomic_write(config_file) as file:
            file.write(dump_config(config).encode())
    cluster.wait()
    ranks, step = failure.ranks, at.step + 1
    where = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {', '.join(map(str, ranks))}"
    lines = [f"at step {step}, on {where}, {failure}. Nothing of this step was saved."]
    for rank in ranks[:_RANKS_SHOWN]:
        rows = Sampler(view, config, True, rank, cluster.size).rows(at.epoch, 0, at.consumed)
        samples = [_name(view, int(row)) for row in rows.flat if row != FILLER]
        image = config_file.with_name(f"step-{step}-rank-{rank}.png")
        command = ["segrecord", "preview", image, "--config", config_file, "--step", step]
        command += ["--rank", rank, "--devices", cluster.size] if cluster.size > 1 else []
        lines.append(f"The samples of rank {rank} are {', '.join(samples)}. To see them, run:")
        lines.append(f"  {shlex.join(map(str, command))}")
    if len(ranks) == cluster.size:
        lines.append(_DIVERGED)
    return SharedError("\n".join(lines))


def _name(view: View, row: int) -> str:
    key, window = view.images.record(view.image_row(row)).key, view.window(row)
    return repr(key) + (f" (the tile at {window[0]}, {window[1]})" if window else "")
