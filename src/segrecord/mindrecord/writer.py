"""Writing files with MindSpore's FileWriter."""

from __future__ import annotations

import errno
import functools
import importlib.util
import os
import shutil
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from segrecord.core.errors import DataError, RunError
from segrecord.mindrecord import layout
from segrecord.mindrecord.reader import File

_LEAST_FREE = 11 * 2**20  # MindSpore refuses to write with under 10 MB free.


def file_names(prefix: str, count: int) -> list[str]:
    """The names that MindSpore gives the files of a set."""
    return [prefix] if count == 1 else [f"{prefix}{n:0{len(str(count - 1))}d}" for n in range(count)]


def load_alone() -> None:
    """Import FileWriter without the rest of MindSpore, which takes seconds and hundreds of megabytes.

    Only for a process of our own that will do nothing else with MindSpore, since it leaves empty packages in
    its place. If this release of MindSpore needs more, they are taken back, and all of it is imported later.
    """
    if "mindspore" in sys.modules:
        return
    try:
        for name in ("mindspore", "mindspore.mindrecord"):
            spec: Any = importlib.util.find_spec(name)
            sys.modules[name] = importlib.util.module_from_spec(spec)
        # FileWriter imports these from the graph compiler, and calls them only if it is given a key.
        compiler = sys.modules["mindspore._c_expression"] = types.ModuleType("mindspore._c_expression")
        vars(compiler).update(_encrypt=None, _decrypt_data=None)
        writer = importlib.import_module("mindspore.mindrecord.filewriter")
        vars(sys.modules["mindspore.mindrecord"]).update(FileWriter=writer.FileWriter)
    except (ImportError, AttributeError):
        for name in [name for name in sys.modules if name.split(".")[0] == "mindspore"]:
            del sys.modules[name]


class Writer:
    """Writes a set of `count` files, which is whole only after `commit`. Raises OSError or `RunError`."""

    def __init__(
        self,
        prefix: Path,
        columns: Mapping[str, Any],
        description: str,
        page_size: int,
        count: int = 1,
        header_size: int | None = None,
        indexed: Sequence[str] = (),
    ) -> None:
        from mindspore.mindrecord import FileWriter

        self._prefix, self._names, self._rows = prefix, file_names(prefix.name, count), 0
        # Where MindSpore cannot use the path, it writes elsewhere, and the files are moved.
        self._elsewhere = tempfile.TemporaryDirectory() if layout.path_fault(prefix) else None
        self._folder = Path(self._elsewhere.name) if self._elsewhere else prefix.parent
        with self._explaining():
            writer = self._writer = FileWriter(str(self._folder / prefix.name), count)
            if header_size:
                writer.set_header_size(header_size)
            writer.set_page_size(page_size)
            writer.add_schema(dict(columns), description)
            if indexed:
                writer.add_index(list(indexed))
        # MindSpore would fetch the schema from C++ eight times for each row: a fifth of the time of writing.
        writer._header._get_meta = functools.cache(writer._header._get_meta)

    def write(self, rows: list[dict[str, Any]]) -> None:
        """Add rows. Each must fit a page, and so must the scalars of them all."""
        self._rows += len(rows)
        with self._explaining():
            self._writer.write_raw_data(rows)

    def commit(self) -> list[Path]:
        """Finish the files and their indexes, and give the files' paths."""
        files = [self._prefix.with_name(name) for name in self._names]
        # MindSpore creates files with mode 0600. The folder's mode shows what the umask allows.
        mode = self._prefix.parent.stat().st_mode & 0o666
        with self._explaining():
            self._writer.commit()
            for file in (*files, *map(layout.index_path, files)):
                if self._elsewhere:
                    shutil.move(self._folder / file.name, file)
                file.chmod(mode)
            written = sum(len(File(file)) for file in files)
            if written != self._rows:  # MindSpore drops a row that it dislikes without an error.
                raise RuntimeError(f"it wrote {written:,} of {self._rows:,} rows.")
        return files

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, DataError) as error:
            if shutil.disk_usage(self._folder).free < _LEAST_FREE:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder)) from error
            raise RunError(
                f"MindSpore could not write {self._prefix}: {_first_line(error)} Check the free space and "
                "any quota, and run the same command again to resume."
            ) from error


def _first_line(error: Exception) -> str:
    """The gist of one of MindSpore's long messages."""
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
