"""What msrun runs for each rank and for its scheduler: LAUNCHER_PID LOGS REQUEST."""

from __future__ import annotations

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import psutil

from segrecord.cli import output, process
from segrecord.cli.train import running_a_model
from segrecord.core.errors import Error
from segrecord.training.launch import reports
from segrecord.training.launch.lifeline import die_with_parent


def main(launcher: str, logs: str, request: str) -> None:
    job, config, overrides, options = json.loads(request)
    die_with_parent()
    if int(launcher) not in [parent.pid for parent in psutil.Process().parents()]:
        return  # It died before the line above could take effect.

    def report(**outcome: Any) -> None:
        if os.environ["MS_ROLE"] != "MS_SCHED":
            reports.write(Path(logs), int(os.environ["RANK_ID"]), reports.RankReport(os.getpid(), **outcome))

    report()
    process.tune()
    from segrecord.pipeline.recipe import load_config
    from segrecord.training.jobs import run_here

    try:
        with output.shown_safely(), running_a_model():
            result = run_here(job, load_config(config, overrides), **options)
        report(result=result, status=0)
    except Exception as error:
        report(
            status=getattr(error, "exit_status", 1),
            error=str(error) if isinstance(error, (Error, OSError)) else traceback.format_exc(),
            shared=getattr(error, "on_every_rank", False),
        )
        os._exit(1)  # An orderly exit would wait for the other ranks.


if __name__ == "__main__":
    main(*sys.argv[1:])
