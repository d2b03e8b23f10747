"""The counts and outliers that need no model, and which images an audit looks at."""

import numpy as np
import pytest

import segrecord
from tests.audit.conftest import box, sample, written


def outliers(found):
    return {(each["split"], each["key"], each["kind"]) for each in found["outliers"]}


def test_outliers_among_objects(audit, tmp_path):
    def objects(key, seed, *masks):
        return sample(key, seed, "instance", list(masks), [1, 2][: len(masks)])

    train = [
        objects("fine", 0, box(0, 0, 40, 40), box(10, 0, 40, 40)),
        {**objects("blank", 1, box(0, 0, 9, 9)), "image": np.full((96, 128, 3), 7, np.uint8)},
        objects("none", 2),
        objects("whole", 3, box(0, 0, 128, 96)),
        objects("speck", 4, box(5, 5, 3, 3), box(20, 20, 5, 2)),
        objects("twice", 5, box(0, 0, 40, 40), box(1, 1, 40, 40)),
        objects("interlocked", 6, np.eye(96, 128) > 0, np.eye(96, 128, 1) > 0),
        {**objects("unlabelled", 7), "masks": None, "labels": None},
    ]
    found = audit(written(tmp_path / "r", train=train))
    kinds = ["blank image", "empty mask", "whole-image mask", "speck", "labelled twice"]
    assert outliers(found) == {("train", each["key"], kind) for each, kind in zip(train[1:], kinds)}
    assert found["outliers"][3]["reason"] == "'cat' covers only 9 pixels"
    assert "suspects" not in found and "confusion" not in found


def test_outliers_shares_and_lacking_classes_of_label_maps(audit, run, tmp_path):
    train = [sample("a", 0, masks=[box(0, 0, 64, 96), box(64, 0, 32, 96)]), sample("none", 1, masks=[])]
    val = [
        sample("whole", 2, masks=[box(0, 0, 128, 96)]),
        sample("speck", 3, masks=[box(0, 0, 2, 2)], labels=[3]),
    ]
    found = audit(records := written(tmp_path / "r", train=train, val=val))
    assert outliers(found) == {
        ("train", "none", "empty mask"),
        ("val", "whole", "whole-image mask"),
        ("val", "speck", "speck"),
    }
    assert found["splits"]["train"]["class_shares"] == {
        "background": 5 / 8,
        "cat": 1 / 4,
        "dog": 1 / 8,
        "fox": 0,
    }
    assert [found["splits"][split]["missing_classes"] for split in ("train", "val")] == [["fox"], ["dog"]]
    assert "val lacks 'dog'" in run("audit", records, tmp_path / "audit.html").out


def test_a_config_shapes_the_images_and_keeps_the_leaks(audit, tmp_path):
    first = written(tmp_path / "first", train=[sample(n, n) for n in range(20)], val=[sample("leak", 3)])
    fixed = written(tmp_path / "fixed", train=[sample(5, 5, masks=[])])
    config = tmp_path / "c.yaml"
    config.write_text(
        f"records: [{first}, {fixed}]\nexclude: [first/7]\nholdout: 0.3\nclasses: {{pet: [cat, dog]}}"
    )
    found = audit("--config", config, "--no-model")
    held = sum((batch["index"] >= 0).sum() for batch in evaluated(config))
    assert {part: own["images"] for part, own in found["splits"].items()} == {
        "train": 19 - held,
        "train (held out)": held,
        "val": 1,
    }
    assert found["classes"] == ["background", "pet"] and found["duplicates"] == [
        ["train/first/3", "val/leak"]
    ]
    assert outliers(found) == {("train", "fixed/5", "empty mask")}
    assert list(audit(first / "val", "--config", config, "--no-model")["splits"]) == ["val"]


def evaluated(config):
    return segrecord.create_loader(
        segrecord.load_config(config, ["eval.steps=[pad: {width: 128, height: 96}]"]), "eval"
    )


@pytest.mark.parametrize("name", ["davis2016", "coco-panoptic"])
def test_videos_and_panoptic_records(audit, shared, tmp_path, name):
    source = shared / "data" / name
    if name == "coco-panoptic":
        source, images = source / "sample_data/panoptic_examples.json", source / "sample_data/input_images"
        segrecord.convert(source, tmp_path / "r", images=str(images), workers=1)
    else:
        segrecord.convert(source, tmp_path / "r", workers=1)
    found = audit(tmp_path / "r")
    assert (found["duplicates"], found["outliers"]) == ([], [])
    assert sum(part["images"] for part in found["splits"].values()) == (5 if name == "davis2016" else 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["audit.png"], "ends in .html"),
        (["mine.html"], "--overwrite"),
        (["a.html", "--checkpoint", "best"], "with --config alone"),
        (["a.html", "--config", "c.yaml"], "pass --no-model"),
        (["a.html", "--predictions", "test=p"], "there is only 'train'"),
        (["a.html", "--predictions", "p"], "p does not exist"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    written("r", train=[sample("a", 0)])
    (tmp_path / "mine.html").write_text("mine")
    (tmp_path / "c.yaml").write_text("records: r")
    result = run("audit", "r", *flags)
    assert result.status and message in result.err, result.err
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*.html")] == [("mine.html", "mine")]
