"""MindSpore reads back whatever our writer writes."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segrecord
from segrecord.mindrecord import layout, pages, writer
from segrecord.mindrecord.reader import MindRecordFile
from tests.coco_sets import converted, document, encoded, pixels, put, write_set
from tests.mindrecord.rows import (
    COLUMNS,
    MIXED,
    by_filereader,
    by_minddataset,
    comparable,
    draw_rows,
    rows_of,
    write_with_mindspore,
)
from tests.store import golden_sources


def stream(folder, columns, files, as_one_set=False, indexed=()):
    """Writes each list of rows to a file, which is not finished."""
    paths = [folder / name for name in writer.file_names("set", len(files))]
    names = [path.name for path in paths] if as_one_set else ()
    for path, rows in zip(paths, files):
        with writer.Writer(path, layout.FileSchema.of(columns, "drawn"), indexed, names) as written:
            for row in rows:
                written.add(row)
    return paths


def finish(paths, page_size=None):
    geometry = writer.shared_geometry(paths)
    for path in paths:
        writer.finish(path, geometry._replace(page_size=page_size or geometry.page_size))
    return paths


def flat(files):
    return [comparable(row) for rows in files for row in rows]


def counted(rows):
    return Counter(repr(sorted(row.items())) for row in rows)


@settings(max_examples=15)
@given(
    kinds=st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=7),
    counts=st.lists(st.integers(0, 60), min_size=1, max_size=12).filter(any),
    page_size=st.sampled_from([None, 2**15, 2**16]),
    as_one_set=st.booleans(),
    ranks=st.integers(1, 4),
    seed=st.integers(0, 99),
)
def test_any_schema_reads_back_equal(tmp_path_factory, kinds, counts, page_size, as_one_set, ranks, seed):
    columns = {f"c{9 - n}": kind for n, kind in enumerate(kinds)}
    files = [draw_rows(columns, count, [seed, n]) for n, count in enumerate(counts)]
    paths = finish(stream(tmp_path_factory.mktemp("drawn"), columns, files, as_one_set), page_size)
    expected, named = flat(files), paths[0] if as_one_set else paths
    assert [row for path in paths for row in rows_of(MindRecordFile(path))] == expected
    assert by_minddataset(named) == expected
    assert by_filereader(named) == expected
    assert counted(by_minddataset(named, shuffle=True, num_parallel_workers=2)) == counted(expected)
    ranks = next(n for n in range(ranks, 0, -1) if len(expected) % n == 0)  # MindSpore pads other shares.
    shares = [by_minddataset(named, shuffle=True, num_shards=ranks, shard_id=n) for n in range(ranks)]
    assert counted(row for share in shares for row in share) == counted(expected)


def test_the_files_are_those_that_mindspore_writes(tmp_path):
    """Up to the end of the last blob page. Scalars may come in any order."""
    (tmp_path / "theirs").mkdir()
    theirs = tmp_path / "theirs/set"
    rows = write_with_mindspore(theirs, MIXED, 40, step=40, header_size=2**16, indexed=["name", "size"])
    (ours,) = finish(stream(tmp_path, MIXED, [rows], indexed=["name", "size"]), 2**15)

    def parts(path):
        data = path.read_bytes()
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        del header["compression_size"]
        with closing(sqlite3.connect(layout.index_path(path))) as index:
            cursor = index.execute("SELECT * FROM INDEXES ORDER BY ROW_ID")
            table = [name for name, *_ in cursor.description], cursor.fetchall()
        return header, table, len(data), data[2**16 : 2**16 + 2**15 * (len(header["page"]) - 1)]

    assert len(parts(theirs)[0]["page"]) > 3
    assert parts(ours) == parts(theirs)


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integers_at_the_edge_of_each_width(tmp_path, kind):
    bits = [each for each in (7, 15, 31, 63) if each < np.iinfo(kind).bits]
    edges = [sign * 2**power + step for power in bits for sign in (1, -1) for step in (-1, 0)]
    fitting = [number for number in edges if np.iinfo(kind).min <= number <= np.iinfo(kind).max]
    rows = [{"numbers": np.array(fitting[:count], kind)} for count in range(1, len(fitting) + 1)]
    paths = finish(stream(tmp_path, {"numbers": {"type": kind, "shape": [-1]}}, [rows]))
    assert by_minddataset(paths) == by_filereader(paths) == flat([rows])


@pytest.mark.parametrize("empty", [{"data": b""}, {"ids": np.zeros(0, np.int32)}])
def test_an_empty_value_is_refused(tmp_path, empty):
    with pytest.raises(ValueError, match="empty value"):
        stream(tmp_path, MIXED, [[{**draw_rows(MIXED, 1)[0], **empty}]])


def test_scalars_that_fill_several_raw_pages(tmp_path):
    columns = {"text": COLUMNS[4], "ids": COLUMNS[6]}
    files = [draw_rows(columns, 900)]
    paths = finish(stream(tmp_path, columns, files), 2**15)
    assert len(MindRecordFile(paths[0]).header.pages("RAW_DATA")) > 3
    assert by_minddataset(paths) == by_filereader(paths) == rows_of(MindRecordFile(paths[0])) == flat(files)


def test_indexed_columns_can_be_looked_up(tmp_path):
    from mindspore.mindrecord import MindPage

    rows = [{**row, "size": number % 3} for number, row in enumerate(draw_rows(MIXED, 60))]
    (path,) = finish(stream(tmp_path, MIXED, [rows], indexed=["name", "size"]), 2**15)
    assert by_minddataset(path, columns_list=["name", "size"]) == [
        {"name": row["name"], "size": row["size"]} for row in rows
    ]
    page = MindPage(str(path))
    page.category_field = "size"
    assert [row["data"] for row in page.read_at_page_by_name("1", 0, 60)] == [
        row["data"] for row in rows[1::3]
    ]


def test_a_file_larger_than_the_largest_page_is_streamed_into_several(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE", 2**16)
    monkeypatch.setattr(writer, "_STREAMING", writer._STREAMING._replace(page_size=2**16))
    files = [draw_rows(MIXED, 600)]
    (path,) = stream(tmp_path, MIXED, files)
    inode = path.stat().st_ino
    assert by_minddataset(finish([path])) == flat(files)
    assert len(MindRecordFile(path).header.pages()) > 20 and path.stat().st_ino == inode


def test_a_header_grows_with_its_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE", 2**15)
    columns = {"data": {"type": "bytes"}}
    files = [[{"data": bytes([n % 256]) * 20_000} for n in range(count)] for count in (2, 500)]
    paths = finish(stream(tmp_path, columns, files))
    assert MindRecordFile(paths[0]).header.header_size > 2**16
    assert by_minddataset(paths) == flat(files)


@pytest.mark.parametrize(
    ("counts", "moved"), [((300, 298, 301), False), ((900, 250, 240, 260), True), ((1000, 3, 0), True)]
)
def test_little_room_is_wasted_and_even_files_are_not_copied(tmp_path, counts, moved):
    files = [[{"data": bytes(10_000)}] * count for count in counts]
    paths = stream(tmp_path, {"data": {"type": "bytes"}}, files)
    inode = paths[0].stat().st_ino
    assert sum(path.stat().st_size for path in finish(paths)) < 1.08 * 10_000 * sum(counts)
    assert (paths[0].stat().st_ino != inode) == moved


@pytest.mark.parametrize(("megabytes", "copied"), [(2430, False), (300, True)])
def test_files_of_many_full_pages_are_not_copied_to_save_one(megabytes, copied):
    """COCO in ModelZoo's 8 files has just over 9 pages in each."""
    rows = megabytes * 10**6 // 160_000
    files = [pages.RowSizes.of([160_000] * rows, [400] * rows)] * 8
    assert (pages.shared_page_size(files) < layout.MAX_PAGE) == copied


def test_finishing_again_gives_the_bytes_of_finishing_once(tmp_path):
    files = [draw_rows(MIXED, 50)]
    (path,) = stream(tmp_path, MIXED, files)
    expected_hash, written = writer.ledger_hash(path), []
    for page_size in (2**18, 2**19, 2**18, 2**15, 2**18):
        assert writer.is_intact(path, expected_hash)
        assert by_minddataset(finish([path], page_size)) == flat(files)
        written.append((path.read_bytes(), layout.index_path(path).read_bytes()))
    assert written[0] == written[2] == written[4]


@pytest.mark.parametrize("damage", ["blob", "cut", "ledger"])
def test_a_written_file_that_changed_is_not_intact(tmp_path, damage):
    (path,) = stream(tmp_path, MIXED, [draw_rows(MIXED, 5)])
    expected_hash, file = writer.ledger_hash(path), writer.ledger_path(path) if damage == "ledger" else path
    data = file.read_bytes()
    file.write_bytes(data[:-1] if damage == "cut" else data[:-1] + bytes([data[-1] ^ 1]))
    assert not writer.is_intact(path, expected_hash)


@pytest.mark.parametrize("task", ["instance", "semantic", "panoptic", "video"])
def test_every_column_of_every_task_reads_back_equal(tmp_path, monkeypatch, task):
    """The instances include an image with no objects, and the video a frame with no labels."""
    added, add = [], writer.Writer.add
    monkeypatch.setattr(writer.Writer, "add", lambda self, *row: added.append(row[0]) or add(self, *row))
    getattr(golden_sources, task)(tmp_path / "source")
    paths = sorted(converted(tmp_path / "source", tmp_path / "out", shard_rows=1).glob("*.mindrecord"))
    assert len(added) == len(paths) > 0
    assert by_minddataset(paths) == by_filereader(paths) == flat([added])


def test_many_uneven_shards_open_together(tmp_path):
    data, large = document(48), pixels(0, 300, 400)
    data["images"][2].update(height=300, width=400)
    source = write_set(tmp_path / "source", data, 48)
    put(source / "train/3.jpg", encoded(large, "PNG"))
    split = converted(source, tmp_path / "out", shard_rows=1)
    paths = sorted(split.glob("*.mindrecord"))
    shares = [by_minddataset(paths, shuffle=True, num_shards=4, shard_id=rank) for rank in range(4)]
    assert sorted(int(row["key"]) for share in shares for row in share) == list(range(1, 49))
    assert np.array_equal(segrecord.open(split)[2].image, large)
