"""Text and JSON, however they were saved: the same content, or an error that says where they break."""

import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segrecord.core.errors import DataError, Stop
from segrecord.core.problems import BadItem, Kind
from segrecord.formats.text_files import (
    encoded_as,
    read_entry,
    read_item_json,
    read_json,
    read_text,
    top_level_keys,
)
from tests.coco_sets import put

CONTENT = {"name": "Zoë 猫 😀", "rows": [{"id": 2**70, "x": -1.5e-7, "ok": True, "none": None}]}


class Table(msgspec.Struct):
    rows: list[msgspec.Raw]


class Row(msgspec.Struct):
    id: int


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_unicode_encoding_gives_the_same(tmp_path, encoding):
    content = {**CONTENT, "long": "a猫😀" * 50_000}  # Some characters lie across the blocks that are read.
    text = json.dumps(content, ensure_ascii=False)
    file = put(tmp_path / "a.json", text.encode(encoding))
    assert (read_text(file), read_json(file)) == (text, content)


@pytest.mark.parametrize("read", [read_text, read_json])
def test_other_encodings_are_refused_with_the_line(tmp_path, read):
    file = put(tmp_path / "a.json", '{\n"a": 1,\n"b": "狗"}'.encode("gbk"))
    with pytest.raises(DataError) as raised:
        read(file)
    assert (raised.value.file, raised.value.item) == (str(file), "line 3")
    assert "not UTF-8" in raised.value.cause
    assert raised.value.remedy == "Save the file as UTF-8."  # Only convert has --encoding.


@pytest.mark.parametrize("read", [read_text, read_json, lambda file: read_item_json(file, dict)])
def test_gbk_stops_a_conversion(tmp_path, read):
    with encoded_as(None), pytest.raises(Stop) as raised:
        read(put(tmp_path / "a.json", '{\n"b": "狗"}'.encode("gbk")))
    assert (raised.value.item, list(raised.value.readings)) == ("line 2", ["--encoding gbk"])


@pytest.mark.parametrize("stated", [None, "gbk"])
def test_gbk_is_not_offered_for_text_that_it_cannot_read(tmp_path, stated):
    with encoded_as(stated), pytest.raises(DataError, match="name its encoding with --encoding") as raised:
        read_text(put(tmp_path / "a.txt", "café\n".encode("cp1252")))
    assert "--encoding gbk" not in str(raised.value)


@pytest.mark.parametrize("saved", ["gbk", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["猫", "a狗" * 50_000], ids=["valid as UTF-8 too", "across blocks"])
def test_the_stated_encoding_holds_unless_a_file_has_a_mark(tmp_path, saved, name):
    file = put(tmp_path / "a.json", f'["{name}"]'.encode(saved))
    with encoded_as("gbk"):
        assert (read_text(file), read_json(file)) == (f'["{name}"]', [name])


@given(st.lists(st.one_of(st.floats(), st.text('NaIfinty-\\", '), st.just("NaN, Infinity"))))
def test_only_bare_nan_and_infinity_become_strings(tmp_path_factory, values):
    values = [*values, math.nan]
    expected = [json.dumps(v) if isinstance(v, float) and not math.isfinite(v) else v for v in values]
    assert read_json(put(tmp_path_factory.getbasetemp() / "values.json", values)) == expected


@pytest.mark.parametrize("mean", ["0", "NaN"])
def test_a_repeated_field_fails_its_own_entry_or_file(tmp_path, mean):
    rows = '[{"id": 1, "id": 2}, {"id": 3, "x": 0, "x": 0, "inner": {"id": 4}}]'
    file = put(tmp_path / "a.json", f'{{"mean": {mean},\n"rows": {rows}}}'.encode())
    repeated, good = read_json(file, Table, refuse_repeats=True).rows
    assert read_entry(good, Row) == Row(3)
    with pytest.raises(BadItem) as bad:
        read_entry(repeated, Row)
    assert (bad.value.kind, bad.value.cause) == (Kind.BAD_ENTRY, "the key 'id' is repeated")
    put(file, f'{{"mean": {mean},\n"rows": [],\n"rows": []}}'.encode())
    with pytest.raises(DataError) as raised:
        read_json(file, Table, refuse_repeats=True)
    assert (raised.value.item, raised.value.cause) == ("line 3", "the key 'rows' is repeated")


def test_a_cut_at_any_byte_is_called_one(tmp_path):
    text = json.dumps(CONTENT, indent=1)
    for size in range(1, len(text)):
        with pytest.raises(DataError) as raised:
            read_json(put(tmp_path / "a.json", text[:size].encode()))
        lines = text[:size].split("\n")
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}, after {size} bytes"
        assert raised.value.cause == f"the JSON is cut off at {place}"


@pytest.mark.parametrize(
    ("data", "item"),
    [
        (b'{"a": 1\n"b": 2}', "line 2, column 1"),
        (b'{"a": 1};', "line 1, column 9"),
        (b"<html>", "line 1, column 1"),
        (b'["\\ud800"]', ""),
    ],
)
def test_other_faults_are_not_called_cuts(tmp_path, data, item):
    with pytest.raises(DataError) as raised:
        read_json(put(tmp_path / "a.json", data))
    assert raised.value.item == item and "cut off" not in raised.value.cause


def test_the_file_of_one_image_fails_as_an_item(tmp_path):
    file = tmp_path / "it. is.json"
    with pytest.raises(BadItem) as missing:
        read_item_json(file, Table)
    assert (missing.value.kind, missing.value.file) == (Kind.MISSING_LABEL, str(file))
    with pytest.raises(BadItem) as broken:
        read_item_json(put(file, b'{"rows"\n[]}'), Table)
    assert (broken.value.kind, broken.value.file) == (Kind.BAD_LABEL, str(file))
    assert broken.value.cause.startswith("line 2, column 1: ")
    assert broken.value.remedy == "Correct it, or export the file again."


def test_detection_sees_the_top_of_a_small_file_and_the_ends_of_any_other(tmp_path):
    small = {"first": "x" * 9000, "middle": {"inner": 1}, "last": "x" * 9000}
    assert top_level_keys(put(tmp_path / "small.json", small)) == {"first", "middle", "last"}
    assert top_level_keys(put(tmp_path / "cut.json", b'{"shapes": [{"label": "ca')) == {"shapes", "label"}
    assert top_level_keys(put(tmp_path / "large.json", {"data": "x" * 2**20, "end": 1})) == {"data", "end"}
    assert top_level_keys(tmp_path / "missing.json") == set()
