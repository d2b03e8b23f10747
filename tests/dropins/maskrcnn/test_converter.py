import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError, UsageError
from segrecord.maskrcnn import create_maskrcnn_dataset
from segrecord.maskrcnn import data_to_mindrecord_byte_image as convert
from tests.coco_sets import document, write_set
from tests.dropins.maskrcnn.oracle import EVAL, TRAIN, drawn_row, write_rows


def keys_of(coco):
    return [str(image["id"]) for image in coco.images]


def test_both_sets_share_a_folder_under_modelzoos_names(coco, ours):
    names = [*(f"{TRAIN}{n}" for n in range(8)), EVAL]
    assert all((ours / name).is_file() and (ours / f"{name}.db").is_file() for name in names)
    for first in (f"{TRAIN}0", EVAL):
        records = segrecord.open(ours / first)
        assert records.column("key") == keys_of(coco)
        assert records.classes == coco.classes
    for sample, image in zip(segrecord.open(ours / f"{TRAIN}0"), coco.images):
        assert sample.labels.tolist() == coco.labels(image)
        np.testing.assert_array_equal(sample.boxes, coco.corners(image).astype(np.float32))
        np.testing.assert_array_equal(sample.masks, coco.masks(image))


def test_past_ten_files_the_names_are_mindspores(coco, tmp_path):
    write_rows(tmp_path / "set", [drawn_row()], files=11)
    convert(prefix="set", file_num=11, config=coco.config(tmp_path / "ours"))
    ours, theirs = ({file.name for file in at.glob("set[0-9]*")} for at in (tmp_path / "ours", tmp_path))
    assert ours == theirs


def test_labels_index_the_configs_classes(coco, tmp_path):
    names = [[coco.classes[label] for label in coco.labels(image)] for image in coco.images]
    chosen = ["__background__", "giraffe", "person"]
    convert(file_num=1, config=coco.config(tmp_path, coco_classes=chosen))
    expected = [[chosen.index(name) for name in each if name in chosen] for each in names]
    assert [sample.labels.tolist() for sample in segrecord.open(tmp_path / "maskrcnn.mindrecord")] == expected
    assert {1, 2} == {label for each in expected for label in each}


def test_boxes_and_crowds_are_taken_as_they_are(tmp_path):
    data = document()
    data["annotations"] = [{**each, "segmentation": [], "iscrowd": 1} for each in data["annotations"]]
    root = write_set(tmp_path / "source", data)
    config = {"coco_root": str(root), "mindrecord_dir": str(tmp_path), "train_data_type": "train"}
    convert("coco", True, "m.mindrecord", 1, config=config)
    sample = segrecord.open(tmp_path / "m.mindrecord")[0]
    assert (sample.crowd.tolist(), sample.masks[1].sum()) == ([True, True], 12 * 12)


def test_a_finished_set_is_kept(coco, ours, old):
    for folder in (ours, old):
        before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
        convert("coco", False, EVAL, 1, config=coco.config(folder))
        assert before == {file: file.stat().st_mtime_ns for file in folder.iterdir()}


def test_mistakes_are_explained(coco, tmp_path):
    (tmp_path / "left3").write_text("mine")
    for error, message, arguments, changes in [
        (UsageError, "must be 'coco'", {"dataset": "other"}, {}),
        (UsageError, "file_num", {"file_num": 0}, {}),
        (UsageError, "left3 is in the way", {"prefix": "left"}, {}),
        (ConfigError, "instances_2014.json does not exist", {}, {"train_data_type": "2014"}),
        (ConfigError, "instance_set may hold one", {}, {"instance_set": "instances_{split}.json"}),
        (ConfigError, "coco_root is not set", {}, {"coco_root": None}),
        (ConfigError, "Put 'background' first", {}, {"coco_classes": coco.classes[1:]}),
    ]:
        with pytest.raises(error, match=message):
            convert(**arguments, config=coco.config(tmp_path, **changes))
    with pytest.raises(ConfigError, match="mindrecord_dir"):
        convert()


class Stop(BaseException):
    pass


def at_each_move(monkeypatch, folder, hook):
    """Calls `hook` with the name of each file that has just appeared in the folder."""
    replace = Path.replace

    def replacing(source, target):
        replace(source, target)
        if Path(target).parent == folder:
            hook(Path(target).name)

    monkeypatch.setattr(Path, "replace", replacing)


@pytest.mark.parametrize("stop_after", range(1, 8))
def test_a_run_that_stops_while_publishing_is_finished_by_what_train_py_does_next(
    coco, tmp_path, monkeypatch, stop_after
):
    moved, config = [], coco.config(tmp_path)

    def stop(name):
        moved.append(name)
        if len(moved) == stop_after:
            raise Stop

    at_each_move(monkeypatch, tmp_path, stop)
    with pytest.raises(Stop):
        convert(prefix="set", file_num=2, config=config)
    if not (tmp_path / "set0").exists():
        convert(prefix="set", file_num=2, config=config)
    assert create_maskrcnn_dataset(tmp_path / "set0", batch_size=1).get_dataset_size() == 7
    assert sorted(moved[-2:]) == ["set0", "set0.db"]
    assert segrecord.open(tmp_path / "set0").column("key") == keys_of(coco)


def test_a_reader_waits_for_a_set_that_is_half_published(coco, tmp_path, monkeypatch):
    sizes = []
    reader = threading.Thread(
        target=lambda: sizes.append(create_maskrcnn_dataset(tmp_path / "set0").get_dataset_size())
    )

    def pause(name):
        if name == "set0":
            reader.start()
            reader.join(0.5)
            sizes.append("waiting" if reader.is_alive() else "gone")

    at_each_move(monkeypatch, tmp_path, pause)
    convert(prefix="set", file_num=2, config=coco.config(tmp_path))
    reader.join(60)
    assert sizes == ["waiting", 3]


CALLER = """
import json, sys
import segrecord
from segrecord import maskrcnn
from segrecord.core import parallel

parallel.usable_cpus = lambda: 1
config = json.loads(sys.argv[1])
print("ready", flush=True)
input()
maskrcnn.data_to_mindrecord_byte_image(file_num=2, config=config)
print(*segrecord.open(config["mindrecord_dir"] + "/maskrcnn.mindrecord0").column("key"))
"""


def test_of_two_processes_one_converts_and_the_other_waits(coco, tmp_path):
    command = [sys.executable, "-c", CALLER, json.dumps(vars(coco.config(tmp_path / "new")))]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    callers = [subprocess.Popen(command, text=True, **pipes) for _ in range(2)]
    assert [caller.stdout.readline() for caller in callers] == ["ready\n"] * 2
    for caller in callers:
        print(file=caller.stdin, flush=True)
    outs, errors = zip(*(caller.communicate(timeout=120) for caller in callers))
    assert [out.split() for out in outs] == [keys_of(coco)] * 2, errors
    assert sorted(("converting" in each, "waiting" in each) for each in errors) == [
        (False, True),
        (True, False),
    ]
