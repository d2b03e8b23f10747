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
from segrecord.pipeline.recipe import load_config
from segrecord.training.launcher import RankReport, die_with_parent, run_here, write_report
from segrecord.training.stopping import Stopped, StopRequest


def main(launcher: str, logs: str, request: str) -> None:
    command, config, overrides, checkpoint = json.loads(request)
    die_with_parent()
    if int(launcher) not in [parent.pid for parent in psutil.Process().parents()]:
        return  # The launcher died before `die_with_parent` could take effect.

    def report(**outcome: Any) -> None:
        if os.environ["MS_ROLE"] != "MS_SCHED":
            write_report(Path(logs), int(os.environ["RANK_ID"]), RankReport(os.getpid(), **outcome))

    report()
    process.tune()
    stop = StopRequest()
    try:
        with output.shown_safely(), running_a_model(), stop.listening():
            result = run_here(command, load_config(config, overrides), checkpoint, stop)
        report(result=result, status=0)
    except Exception as error:
        report(
            status=getattr(error, "exit_status", 1),
            error=str(error) if isinstance(error, (Error, OSError)) else traceback.format_exc(),
            shared=getattr(error, "on_every_rank", False),
            stopped=isinstance(error, Stopped),
        )
        os._exit(1)  # An orderly exit would wait for the other ranks.


if __name__ == "__main__":
    main(*sys.argv[1:])
