"""The first release, run beside this checkout."""

import io
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from tests.coco_sets import put
from tests.conftest import ROOT, unavailable

COMMIT = "beeaf99"


@dataclass
class Version:
    """One version of segrecord, which runs in processes of its own."""

    python: str
    root: Path

    def run(self, *arguments):
        """What Python prints, given these arguments."""
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(self.root / "src"), str(ROOT)])}
        command = [self.python, *map(str, arguments)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=self.root)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def segrecord(self, *arguments):
        return self.run("-m", "segrecord", *arguments)


@pytest.fixture(scope="session")
def current():
    return Version(sys.executable, ROOT)


@pytest.fixture(scope="session")
def release():
    """CI gives it an environment of its own. Elsewhere it borrows this one's packages."""
    root = ROOT / "build" / f"release-{COMMIT}"
    root.parent.mkdir(exist_ok=True)
    with FileLock(root.with_suffix(".lock")):
        if not (root / "unpacked").exists():
            archive = subprocess.run(
                ["git", "archive", COMMIT, "src", "config"], cwd=ROOT, capture_output=True
            )
            if archive.returncode:
                unavailable(f"the commit {COMMIT} in this checkout's history")
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                for member in filter(tarfile.TarInfo.isfile, files):
                    put(root / member.name, files.extractfile(member).read())
            (root / "unpacked").touch()
    version = Version(os.environ.get("SEGRECORD_RELEASE_PYTHON", sys.executable), root)
    assert version.run("-c", "import segrecord; print(segrecord.__file__)").startswith(str(root))
    return version
