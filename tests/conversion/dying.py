"""A program that is killed at each file operation of a conversion in turn.

Usage: dying.py SRC BEFORE FOLDER. For n from 1 until a conversion survives, FOLDER/n starts as a copy of
BEFORE and is converted into by a process that gets SIGKILL just before its n-th change to a file there.
"""

import gc
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from segrecord import convert, sources

CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "shutil.rmtree")


def convert_and_die(source, out, moment):
    count = itertools.count(1)

    def watch(event, arguments):
        changes = event in CHANGES or (event == "open" and arguments[2] & os.O_WRONLY)
        ours = changes and (str(arguments[0]).startswith(str(out)) or event == "os.remove")
        if ours and next(count) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    convert(source, out, workers=1, shard_rows=2, overwrite=True)
    os._exit(0)


if __name__ == "__main__":
    source, before, folder = map(Path, sys.argv[1:])
    for format in sources.FORMATS:  # Loaded once, for all the children.
        sources.load(format)
    gc.freeze()  # Otherwise each child's first collection copies all of the parent's pages.
    for moment in itertools.count(1):
        out = shutil.copytree(before, folder / str(moment))
        if not os.fork():
            convert_and_die(source, out, moment)
        status = os.wait()[1]
        if status != signal.SIGKILL:
            sys.exit(bool(status))
