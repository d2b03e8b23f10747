import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from segrecord.mindrecord import handles


@pytest.fixture
def files(tmp_path):
    for number in range(40):
        (tmp_path / str(number)).write_bytes(b"%04d" % number)
    return [handles.Handle(tmp_path / str(number)) for number in range(40)]


def open_in(folder):
    return sum(file.path.startswith(str(folder)) for file in psutil.Process().open_files())


def read_all(files, shift=0):
    numbers = [(n * 7 + shift) % 40 for n in range(1000)]
    return [int(files[n].read(0, 4)) for n in numbers] == numbers


def test_threads_share_a_few_descriptors_that_close_with_their_readers(files, tmp_path, monkeypatch):
    monkeypatch.setattr(handles, "_MOST_OPEN", 3)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read_all, [files] * 8, range(8)))
    assert read_all(files) and open_in(tmp_path) == 3
    files.clear()
    assert open_in(tmp_path) == 0


def test_a_forked_process_reads_beside_its_parent(files, tmp_path):
    program = f"""
import os, pathlib
from segrecord.mindrecord.handles import Handle
files = [Handle(pathlib.Path({str(tmp_path)!r}, str(n))) for n in range(40)]
read = lambda: all(int(files[n % 40].read(0, 4)) == n % 40 for n in range(20000))
assert read()
child = os.fork()
assert read()
assert not child or os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_short_reads_are_completed_and_the_end_is_an_error(files, monkeypatch):
    pread = os.pread
    monkeypatch.setattr(os, "pread", lambda descriptor, size, start: pread(descriptor, 1, start))
    assert files[12].read(1, 3) == b"012"
    with pytest.raises(ValueError, match="ends early"):
        files[12].read(1, 4)
