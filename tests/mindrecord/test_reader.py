"""The direct reader gives what MindDataset gives, and survives any damage."""

import json
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segrecord.core.errors import DataError
from segrecord.mindrecord import checksums, layout, writer
from segrecord.mindrecord.reader import MindRecordFile, _damaged
from tests.mindrecord.rows import COLUMNS, MIXED, by_minddataset, comparable, draw_rows, rows_of
from tests.mindrecord.rows import write_with_mindspore as write


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=6),
    st.integers(3, 70),
    st.integers(1, 3),
    st.data(),
)
@pytest.mark.slow
def test_any_schema_reads_as_minddataset_reads_it(tmp_path_factory, kinds, count, files, data):
    folder = tmp_path_factory.mktemp("drawn")
    columns = {f"c{n}": kind for n, kind in enumerate(kinds)}
    write(folder / "set", columns, count, data.draw(st.integers(0, 99)), files, data.draw(st.integers(3, 12)))
    paths = sorted(path for path in folder.iterdir() if path.suffix != ".db")
    opened = list(map(MindRecordFile, paths))
    assert [row for file in opened for row in rows_of(file)] == by_minddataset(paths)
    assert sum(map(len, opened)) == count


def test_version_2_0_holds_integer_arrays_unpacked(tmp_path):
    """Today's MindSpore cannot write it. So floats are written, and the header calls them integers."""
    path = tmp_path / "old"
    rows = write(path, {"data": {"type": "bytes"}, "ids": {"type": "float32", "shape": [-1, 3]}}, 9)
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end].replace(b'"float32"', b'"int32"'))
    text = json.dumps({**header, "version": "2.0"}).encode().ljust(4000)
    path.write_bytes(len(text).to_bytes(8, "little") + text + whole[4008:])
    assert rows_of(MindRecordFile(path)) == by_minddataset([path])
    assert rows_of(MindRecordFile(path)) == [
        comparable({**row, "ids": row["ids"].view(np.int32)}) for row in rows
    ]


def test_one_column_or_a_range_of_it_is_read_alone(tmp_path):
    rows = write(tmp_path / "set", MIXED, 30)
    file = pickle.loads(pickle.dumps(MindRecordFile(tmp_path / "set")))
    assert file.scalars("name") == [row["name"] for row in rows]
    for index, row in enumerate(rows):
        spans = file.locate(index)
        assert file.read(spans["more"].start + 1, spans["more"].size - 1) == row["more"][1:]
        assert np.array_equal(file.array("ids", spans["ids"]), row["ids"])


def checked(path, heads):
    """Writes `draw_rows` with checksums, and returns what opens the file."""
    with writer.Writer(path, layout.FileSchema.of(MIXED, "drawn")) as written:
        for row, head in zip(draw_rows(MIXED, len(heads)), heads):
            written.add(row, head)
    writer.finish(path, writer.shared_geometry([path]))
    size, digest = path.stat().st_size, checksums.digest(path)
    return lambda: checksums.CheckedFile(path, size, digest, _damaged)


def test_columns_with_their_own_checksums_are_read_on_demand(tmp_path):
    rows = draw_rows(MIXED, 12)
    heads = [{}, {"data": 1}, {"more": 1}, {"data": 0, "more": 1}] * 3
    file = checked(tmp_path / "set", heads)()
    for index, expected in enumerate(rows):
        row = file.row(index)
        assert {name for name in ("data", "more") if not isinstance(row[name], memoryview)} == set(
            heads[index]
        )
        assert (bytes(row["data"]), row["more"][1:]) == (expected["data"], expected["more"][1:])
        assert (row["name"], row["ids"].tolist()) == (expected["name"], expected["ids"].tolist())


def damaged_versions(path, count):
    """Yields once for each kind of damage that it does to a file, and restores it."""
    whole, generator = path.read_bytes(), random.Random(0)
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(count):
        data, at = bytearray(whole), generator.choice(used)
        kind = generator.randrange(8)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            data[at : at + 16] = generator.choice([bytes(16), b"\xff" * 16, generator.randbytes(16)])
        else:
            data[at] ^= 1 << generator.randrange(8)
        path.write_bytes(data)
        yield
    path.write_bytes(whole)


@pytest.mark.parametrize("name", ["set", "set.db"])
def test_with_checksums_all_damage_is_an_error(tmp_path, name):
    opened = checked(tmp_path / "set", [{}] * 4)
    for _ in damaged_versions(tmp_path / name, 400):
        with pytest.raises(DataError, match="set is damaged"):
            rows_of(opened())
    assert len(rows_of(opened())) == 4


def test_damage_after_opening_is_an_error_too(tmp_path):
    expected = list(map(comparable, draw_rows(MIXED, 4)))
    file, refused = checked(tmp_path / "set", [{}] * 4)(), 0
    for _ in damaged_versions(tmp_path / "set", 400):
        try:
            assert rows_of(file) == expected  # The header is not read again.
        except DataError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize("name", ["set", "set.db"])
@pytest.mark.slow
def test_without_checksums_damage_is_never_a_crash_nor_another_row(tmp_path, name):
    columns = {"ids": COLUMNS[6], "boxes": COLUMNS[10], "size": COLUMNS[0], "weights": COLUMNS[14]}
    expected, refused = list(map(comparable, write(tmp_path / "set", columns, 6))), 0
    for _ in damaged_versions(tmp_path / name, 500):
        try:
            rows = rows_of(MindRecordFile(tmp_path / "set"))
        except DataError:
            refused += 1
        else:
            # Only a checksum could show a changed value. One damage is at most 16 bytes, which two
            # neighboring rows may share, and the index holds no values at all.
            assert len(rows) == len(expected)
            changed = [index for index in range(len(rows)) if rows[index] != expected[index]]
            assert not changed or (name == "set" and changed[-1] - changed[0] <= 1)
            assert not any(rows[index] in expected for index in changed)
    assert refused > 100
