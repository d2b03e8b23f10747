"""Disks that are really full or really read-only, mounted in a namespace of the test's own."""

import shutil
import subprocess
import sys

import pytest

from tests.coco_sets import contents, converted, document, encoded, pixels, put, write_set

FILLING = """
import itertools, shutil, subprocess
from segrecord.cli.main import main

def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", "disk"], check=True)

command = ["convert", "source", "disk/out", "--workers", "1", "--shard-rows", "1", "--keep-bytes"]
mount("size=4k")
for kilobytes in itertools.chain(range(4, 200, 4), range(5000, 60_000, 1500)):
    mount(f"remount,size={kilobytes}k")
    status = main(command)
    print("status", status, main(["verify", "disk/out"]))
    if status == 0:
        break
shutil.copytree("disk/out", "copy")
"""

READING = """
import subprocess
from segrecord.cli.main import main

subprocess.run("mount --bind out out && mount -o remount,bind,ro out", shell=True, check=True)
print("status", main(["verify", "out"]), main(["convert", "source", "out", "--overwrite"]))
"""


def in_namespace(program, folder):
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", folder]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a file system")
    command = ["unshare", "-rm", sys.executable, "-c", program]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return [line for line in result.stdout.splitlines() if line.startswith("status")], result.stderr


@pytest.mark.slow
def test_a_disk_that_fills_at_many_points(tmp_path):
    data = document()
    data["images"][1].update(height=2200, width=2200)  # The other shards then get pages of its size.
    source = write_set(tmp_path / "source", data)
    put(source / "train/2.jpg", encoded(pixels(0, 2200, 2200), "BMP"))
    (tmp_path / "disk").mkdir()
    statuses, messages = in_namespace(FILLING, tmp_path)
    assert statuses == ["status 1 1"] * (len(statuses) - 1) + ["status 0 0"]
    assert messages.count("No space left on device. Make room") == len(statuses) - 1 > 10
    assert contents(tmp_path / "copy") == contents(converted(source, tmp_path / "unbroken"))


def test_read_only_records_are_read_and_not_written(tmp_path):
    converted(write_set(tmp_path / "source"), tmp_path / "out")
    statuses, messages = in_namespace(READING, tmp_path)
    assert statuses == ["status 0 1"]
    assert "Read-only file system" in messages
