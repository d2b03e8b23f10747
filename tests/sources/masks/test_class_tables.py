import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segrecord.core.errors import DataError
from segrecord.formats.label_images import rgb_of
from segrecord.sources.masks.class_tables import find_tables, read_table
from segrecord.sources.masks.table_rows import as_plain_list
from tests.sources.label_sets import (
    convert,
    described,
    maps,
    readings,
    refusal,
    row,
    stripes,
    write,
)

PETS = {0: "background", 1: "tabby cat", 2: "dog"}
COLORS = {(0, 0, 0): "background", (200, 0, 0): "tabby cat", (0, 200, 0): "dog"}


def table(tmp_path, text, name="classes.txt"):
    return read_table(write(tmp_path, {name: text}) / name)


def names(found, mapping):
    """The class of each value or color, or None for ignore. White is left out."""
    classes = dict(enumerate(each.name for each in found.categories))
    return {key: classes.get(label) for key, label in mapping.items() if key not in (255, 65535)}


@pytest.mark.parametrize(
    "text",
    [
        "background\ntabby cat\ndog",
        '"background",\n"tabby cat",\n"dog"',
        "Class name\nbackground\ntabby cat\ndog",
        "# my classes\nbackground\n\ntabby cat  # the grey one\n// more\ndog",
        "background,tabby cat,dog",
        "tabby cat: 1\ndog: 2",
        "0 background\n1: tabby cat\n2,dog",
        "0. background\n1. tabby cat\n2. dog",
        "0 - background\n1 - tabby cat\n2 - dog",
        "background 0\ndog 2\ntabby cat 1",
        "background = 0\ndog = 2\ntabby cat = 1",
        "names:\n  0: background\n  1: 'tabby cat'\n  2: dog",
        "id,name\n0,background\n1,tabby cat\n2,dog",
        "Idx Ratio Train Val Name\n0 0.5 9 1 background\n1 0.3 7 2 tabby cat\n2 0.2 7 3 dog",
        "id name\n0 background\n1 tabby cat\n2 dog",
        "Pixel Value, Class\n0, background\n1, tabby cat\n2, dog",
        "Pixel Value Class\n0 background\n1 tabby cat\n2 dog",
        '"name";"id"\r\n"dog";"2"\r\n"background";"0"\r\n"tabby cat";"1"\r\n;\r\n',
        "Pets of 2024\n\nlabel\tclass\n0\tbackground\n1\ttabby cat\n2\tdog",
        "sep=;\nNr;Klasse\n0;background\n1;tabby cat\n2;dog",
        "编号,名称\n0,background\n1,tabby cat\n2,dog",
        "编号\uff0c类别\n0\uff0cbackground\n1\uff0ctabby cat\n2\uff0cdog",
        "background\uff1a0\ndog\uff1a2\ntabby cat\uff1a1",
        "2\u3000dog\n1\xa0tabby cat",
        "Nr;Klasse\n1;tabby cat\n2;dog",
        "Class list\nbackground\ntabby cat\ndog",
        "name,description\nbackground,the rest\ntabby cat,an animal\ndog,another",
        "name,weight\nbackground,0.1\ntabby cat,1.5\ndog,2.5",
        "['background', 'tabby cat', 'dog']",
        'CLASSES = [\n    "background",\n    "tabby cat",\n    "dog",\n]\n',
        '{"background": 0, "dog": 2, "tabby cat": 1}',
        "{0: 'background', 2: 'dog',\n 1: 'tabby cat'}",
        ",name\n0,background\n1,tabby cat\n2,dog",
        "name,count,id,group\nbackground,90,0,other\ndog,7,2,pet\ntabby cat,7,1,pet",
        "| id | name |\n|---|---|\n| 0 | background |\n| 1 | tabby cat |\n| 2 | dog |",
    ],
)
def test_ways_to_write_values(tmp_path, text):
    found = table(tmp_path, text)
    assert names(found, found.values) == PETS
    assert [each.name for each in found.categories] == list(PETS.values())


@pytest.mark.parametrize(
    "text",
    [
        "background:0,0,0::\ntabby cat:200,0,0:head,tail:sitting\ndog:0,200,0::",
        "background:0,0,0\ntabby cat:200,0,0\ndog:0,200,0",
        "0 0 0\t\tbackground\n200 0 0\ttabby cat\n0 200 0 dog",
        "0, 0, 0 background\n200, 0, 0 tabby cat\n0, 200, 0 dog",
        "background 0 0 0\ntabby cat 200 0 0\ndog 0 200 0",
        "background (0, 0, 0)\ntabby cat (200, 0, 0)\ndog (0, 200, 0)",
        "background #000000\ntabby cat #C80000\ndog #00c800",
        "#000000 background\n#C80000 tabby cat\n#00c800 dog",
        "2,dog,0,200,0\n0,background,0,0,0\n1,tabby cat,200,0,0",
        "2 0 200 0 dog\n0 0 0 0 background\n1 200 0 0 tabby cat",
        "dog,0,200,0,2\nbackground,0,0,0,0\ntabby cat,200,0,0,1",
        "name, r, g, b\nbackground, 0, 0, 0\ntabby cat, 200, 0, 0\ndog, 0, 200, 0",
        "B;G;R;name\n0;0;0;background\n0;0;200;tabby cat\n0;200;0;dog",
        'id,name,color\n0,background,"(0, 0, 0)"\n2,dog,0,200,0\n1,tabby cat,#c80000',
    ],
)
def test_ways_to_write_colors(tmp_path, text):
    found = table(tmp_path, text)
    colors = {rgb_of(color): name for color, name in names(found, found.colors).items()}
    assert (names(found, found.values), colors) == (PETS, COLORS)


@pytest.mark.parametrize(
    "lines",
    [
        ["_background_", "3 seater"],
        ["background", "type 1", "type 2"],
        ["class 1", "class 2"],
        ["background", "2 wheeler", "4 wheeler"],
        ["sky", "road", "2 wheeler", "car", "speed limit 30"],
        ["wall", "building, edifice", "C# book", "crack #2"],
        ["sky", "label", "red", "object"],
        ["red car", "3 seater"],
        ["red label", "blue label", "cap"],
        ["0", "1", "2"],
        ["background", "10 cent", "1 euro", "5 dollar"],
        ["sofa", "2 seater", "3 seater"],
        ["background", "Boeing 737", "Airbus 320"],
        ["Void", "road", "car"],
    ],
)
def test_plain_names_may_hold_numbers_and_separators(tmp_path, lines):
    found = table(tmp_path, "\n".join(lines))
    assert names(found, found.values) == dict(enumerate(lines))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 type 1\n1 type 2", {0: "type 1", 1: "type 2"}),
        ("sky:0,0,0\nzone 1:9,0,0", {0: "sky", 1: "zone 1"}),
        ("zone 1:9,0,0\nzone 2:0,9,0", {0: "zone 1", 1: "zone 2"}),
        ("zone 2 #804080", {0: "background", 1: "zone 2"}),
        ("speed 30", {0: "background", 1: "speed 30"}),
        ('"speed 30"', {0: "background", 1: "speed 30"}),
        ('background\n"10 cent"\n"1 euro"', {0: "background", 1: "10 cent", 2: "1 euro"}),
        ("0: wall\n5: building, edifice", {0: "wall", 5: "building, edifice"}),
        ('0,wall\n1,"scale 1:100"', {0: "wall", 1: "scale 1:100"}),
        ("0 obstacle\n1 water\n4 ignore", {0: "obstacle", 1: "water", 4: None}),
        ("Ignore\nwater\nsky", {0: None, 1: "water", 2: "sky"}),
        ("0 unlabeled\n1 water\n2 sky", {0: None, 1: "water", 2: "sky"}),
        ("0 unlabeled\n1 crack", {0: "unlabeled", 1: "crack"}),
        ("0 void\n1 sky\n2 ignore\n3 ignore", {0: "void", 1: "sky", 2: None, 3: None}),
        ("0 sky\n1 sea\n9 ignore_index", {0: "sky", 1: "sea", 9: None}),
        ("-1 ignore\n0 sky\n1 sea", {-1: None, 0: "sky", 1: "sea"}),
        ("value,name\n0,ignore\n255,__ignore__", {0: "ignore"}),
    ],
)
def test_names_beside_values_and_ignored_values(tmp_path, text, expected):
    found = table(tmp_path, text)
    assert names(found, found.values) == expected


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("0 background\n1 cat\ndog", 3),
        ("background\n1 cat\n2 dog", 1),
        ("# comment\n0 background\ncat", 3),
        ("background\ncat\n2,dog", 3),
        ("background\ncat\ndog\t2", 3),
        ("background\ncat\ndog 0 200 0", 3),
        ("x,sky\n1,cat\n2,dog", 1),
        ("sky:0,0,0\ncat:200,0\ndog:0,200,0", 2),
        ("sky:0,0,0::\ncat:200,0::\ndog:0,200,0::", 2),
        ("0 sky 0 0 0\n1 cat\n2 dog 0 200 0", 2),
        ("id,name\n0,sky\none,cat", 3),
        ("id,name\nn/a,sky\n2,cat\n1,dog", 2),
        ("id,name\n0,sky\n1,cat,200,0,0", 3),
        ("name,r,g,b\nsky,0,0,0\ncat,200,0", 3),
        ("cat,1,0.5\ndog,2,0.3", 1),
        ("0,sky,12\n1,cat,70", 1),
    ],
)
def test_a_line_of_another_form_is_an_error_and_never_a_name(tmp_path, text, line):
    with pytest.raises(DataError) as caught:
        table(tmp_path, text)
    assert (caught.value.file, caught.value.item) == (str(tmp_path / "classes.txt"), f"line {line}")
    assert "does not have the form" in caught.value.cause


def masked(tmp_path, text, *values):
    return write(tmp_path, {"images/a.png": 1, "masks/a.png": stripes(*values), "classes.txt": text})


def seen(records):
    """The name of each of the first three pixels' labels, or None for ignore."""
    names = dict(enumerate(records["train"].classes))
    return [names.get(label) for label in maps(records["train"])["a"][:3]]


@pytest.mark.parametrize("first", ["label", "Objets"])
def test_a_first_line_that_the_masks_leave_open_is_a_stop(tmp_path, first):
    second = "bottle" if first == "label" else "background"
    results = readings(masked(tmp_path, f"{first}\n{second}\ncap\nlid", 0, 1, 1), tmp_path)
    assert {flag: seen(records) for flag, records in results.items()} == {
        "--table-heading yes": [second, "cap", "cap"],
        "--table-heading no": [first, second, second],
    }


def test_any_first_line_is_a_heading_if_the_option_says_so(tmp_path):
    root = masked(tmp_path, "Tiere\nHund\nKatze", 0, 1, 1)
    assert seen(convert(root, tmp_path, table_heading="yes")) == ["Hund", "Katze", "Katze"]


def test_the_masks_choose_between_two_columns_of_values(tmp_path):
    text = "name,id,trainId\nroad,7,0\ncar,26,13\nsky,23,10"
    for values in ((7, 26, 23), (0, 13, 10)):
        assert seen(convert(masked(tmp_path, text, *values), tmp_path)) == ["road", "car", "sky"]
    assert "two of its columns" in refusal(masked(tmp_path, "name,id,trainId\na,0,1\nb,1,0", 0, 1), tmp_path)


def test_0_as_unlabeled_is_a_stop_unless_there_is_a_background(tmp_path):
    results = readings(masked(tmp_path, "0,unlabeled\n1,crack\n2,rust", 0, 1, 2), tmp_path)
    assert seen(results["--mask-ignore none"]) == ["unlabeled", "crack", "rust"]
    assert seen(results["--mask-ignore 0"]) == [None, "crack", "rust"]
    records = convert(masked(tmp_path, "0,unlabeled\n1,background\n2,rust", 0, 1, 2), tmp_path)
    assert seen(records) == [None, "background", "rust"] and "0 is ignore" in described(records["train"])


@pytest.mark.parametrize("ignored", ["Void", "1"])
def test_a_class_is_ignored_by_its_name_or_its_value(tmp_path, ignored):
    root = masked(tmp_path, "sky\nVoid\nsea", 0, 1, 2)
    assert seen(convert(root, tmp_path)) == ["sky", "Void", "sea"]
    records = convert(root, tmp_path, mask_ignore=[ignored])
    assert (seen(records), records["train"].classes) == (["sky", None, "sea"], ["sky", "sea"])


def test_a_table_of_any_name_or_none(tmp_path):
    root = masked(tmp_path / "set", "a\nb\nc", 0, 1, 2)
    write(tmp_path, {"my names.csv": "x\ny\nz", "set/own.txt": "p\nq\nr"})
    assert seen(convert(root, tmp_path, class_table=str(tmp_path / "my names.csv"))) == ["x", "y", "z"]
    assert seen(convert(root, tmp_path, class_table="own.txt")) == ["p", "q", "r"]
    assert seen(convert(root, tmp_path, class_table="none")) == ["0", "1", "2"]
    assert "is not a file" in refusal(root, tmp_path, class_table="gone.txt")


def test_a_table_past_the_limit_is_refused(tmp_path):
    with pytest.raises(DataError, match="at most 65,535"):
        table(tmp_path, "\n".join(f"class{n}" for n in range(70_000)))


def test_superviselys_project_file_counts_only_if_the_masks_have_its_colors(tmp_path):
    classes = [{"title": "sea", "color": "#0000C8"}, {"title": "land", "color": "#00c800"}]
    write(tmp_path, {"images/a.png": 1, "classes.json": json.dumps({"classes": classes})})
    write(tmp_path, {"masks/a.png": stripes((0, 200, 0), (0, 0, 0), (0, 0, 200))})
    assert seen(convert(tmp_path, tmp_path)) == ["land", "background", "sea"]
    records = convert(
        write(tmp_path, {"masks/a.png": stripes((9, 200, 0), (0, 0, 0), (0, 0, 200))}), tmp_path
    )
    assert seen(records) == ["#09c800", "#000000", "#0000c8"] and "not theirs" in described(records["train"])


def test_a_lone_line_that_ends_in_a_number_may_be_a_name(tmp_path):
    write(tmp_path, {"images/a.jpg": 1, "labels/a.txt": "0 0.1 0.1 0.9 0.1 0.9 0.9", "classes.txt": "zone 1"})
    assert list(convert(tmp_path, tmp_path)["train"].classes) == ["background", "zone 1"]


NAME = st.text('ab 1,;:#"é-/', min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(NAME, min_size=1, max_size=5, unique=True), st.sampled_from(",;\t"))
def test_any_names_that_the_csv_module_writes_come_back(tmp_path_factory, classes, separator):
    text = io.StringIO()
    rows = [("value", "name"), *enumerate(classes), (255, "__ignore__")]
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    found = table(tmp_path_factory.mktemp("table"), text.getvalue(), "classes.csv")
    assert [each.name for each in found.categories] == classes


def test_a_list_of_images_is_not_a_class_table(tmp_path):
    write(tmp_path, {"labels.csv": "file,label\na.jpg,cat\n"})
    assert find_tables(tmp_path) == []
    assert find_tables(write(tmp_path, {"Codes.TXT": "a\nb # as in 7.png"}))[0].name == "Codes.TXT"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("id2label.json", '{"2": "dog", "0": "background", "1": "tabby cat"}'),
        ("obj_class_to_machine_color.json", '{"tabby cat": [1, 1, 1], "dog": [2, 2, 2]}'),
    ],
)
def test_the_json_tables_of_hugging_face_and_supervisely(tmp_path, name, text):
    found = read_table(find_tables(write(tmp_path, {name: text}))[0])
    assert names(found, found.values) == PETS
    with pytest.raises(DataError, match=name):
        table(tmp_path, '{"cat": [1, 2]}', name)


def test_a_lone_line_has_no_second_reading(tmp_path):
    assert as_plain_list(write(tmp_path, {"classes.txt": "1 zone 2"}) / "classes.txt") == []


def test_a_heading_alone_is_not_a_list_of_classes(tmp_path):
    with pytest.raises(DataError, match="a heading and no classes"):
        table(tmp_path, "id,name,r,g,b")


@pytest.mark.parametrize(
    ("text", "last", "classes"),
    [
        ("label\nbottle\ncap", 2, ["label", "bottle", "cap"]),
        ("label\nbottle\ncap", 1, ["bottle", "cap"]),
        ("Boeing 737\nAirbus 320", 1, ["Boeing 737", "Airbus 320"]),
    ],
)
def test_the_masks_show_whether_the_lines_are_plain_names(tmp_path, text, last, classes):
    files = {"images/a.png": 1, "masks/a.png": stripes(0), "images/z.png": 2, "masks/z.png": stripes(0, last)}
    records = convert(write(tmp_path, {**files, "classes.txt": text}), tmp_path)["train"]
    assert (list(records.classes), maps(records)["z"]) == (classes, row(0, last))


def test_of_two_tables_that_disagree_the_masks_choose_or_it_is_a_stop(tmp_path):
    root = write(masked(tmp_path, "sky\ncat\ndog", 0, 1, 2), {"labels.txt": "sky\ndog\ncat"})
    assert list(map(seen, readings(root, tmp_path).values())) == [
        ["sky", "cat", "dog"],
        ["sky", "dog", "cat"],
    ]
    assert seen(convert(write(root, {"classes.txt": "sky\ncat"}), tmp_path)) == ["sky", "dog", "cat"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("background,crack", ["background", "crack"]),
        ("_background_, crack", ["_background_", "crack"]),
        ("building, edifice", ["background", "building, edifice"]),
    ],
)
def test_two_words_on_one_line_are_two_classes_only_after_a_background(tmp_path, line, expected):
    assert table(tmp_path, line).names == expected
