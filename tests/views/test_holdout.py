"""Which side of a holdout each sample is on."""

import dataclasses

import numpy as np
import pytest
import xxhash

from segrecord.core.errors import DataError
from segrecord.store.records import videos
from segrecord.views.statistics import statistics
from tests.pipeline.sets import make_record
from tests.views.sets import stored, view_of


def image(content, key=None, **fields):
    pixels = np.frombuffer(content.to_bytes(3, "big"), np.uint8).reshape(1, 1, 3)
    record = make_record(pixels, [np.ones((1, 1), bool)], key=str(content) if key is None else key)
    return dataclasses.replace(record, **fields)


def held(*sets, share=0.3, **keys):
    train, test = (
        view_of(*sets, mode=mode, holdout=share, **keys).records.column("key") for mode in ("train", "eval")
    )
    images = {value for records in sets for value in records.column("image_hash")}
    assert len({*train, *test}) == len(train) + len(test) >= len(images)
    return set(test)


def cats(rows):
    return stored(list(rows), ["cat"])


def test_a_side_depends_on_the_image_alone():
    few, many = held(cats(map(image, range(300)))), held(cats(map(image, range(2000)[::-1])), seed=5)
    assert few == {key for key in many if int(key) < 300}
    assert len(many) == pytest.approx(600, abs=70)  # over three standard deviations
    assert held(cats(map(image, range(300))), share=0.1) < few
    assert held(cats(map(image, range(100))), cats(map(image, range(100, 300)))) == few


def test_the_hash_is_pinned():
    """Another hash would move samples that a run has trained on to the side that scores it."""
    records = cats(image(n, file_name=f"p{n}_jpg.rf.{n:032x}.jpg") for n in range(40))
    expected = {str(n) for n in range(40) if xxhash.xxh3_64_intdigest(b"photo p%d_jpg" % n) < 0.3 * 2**64}
    assert held(records) == expected


def test_identical_images_stay_together():
    test = held(cats(image(n, f"{name}{n}") for n in range(50) for name in "ab"))
    assert {key[1:] for key in test if key[0] == "a"} == {key[1:] for key in test if key[0] == "b"} != set()


def test_copies_of_a_roboflow_photo_stay_together_with_what_equals_one_of_them():
    copies = [
        image(3 * n + copy, f"{n} {copy}", file_name=f"part{copy}/IMG_{n}_jpg.rf.{3 * n + copy:032x}.jpg")
        for n in range(50)
        for copy in range(3)
    ]
    originals = [image(3 * n + 2, f"{n} original", file_name=f"{n}.jpg") for n in range(50)]
    before, after = held(cats(copies)), held(cats(copies + originals))
    photos = {key.split()[0] for key in before}
    assert after == {f"{photo} {copy}" for photo in photos for copy in (0, 1, 2, "original")}


def test_a_video_stays_whole():
    rows = [image(4 * n + frame, f"v{n}/{frame}", video=f"v{n}") for n in range(20) for frame in range(4)]
    records = stored(rows, [], "video", [(f"v{n}", 4) for n in range(20)])
    sides = [view_of(records, mode=mode, holdout=0.3).records for mode in ("train", "eval")]
    assert sum(len(videos(side)) for side in sides) == 20
    for side in sides:
        for name, frames in videos(side).items():
            assert [side.record(row).key for row in frames] == [f"{name}/{frame}" for frame in range(4)]


def test_statistics_count_one_side():
    view = view_of(cats(map(image, range(100))), mode="eval", holdout=0.3)
    assert view.records.split == "holdout"
    assert len(view.records) == statistics(view.records).objects == len(view.records.column("key")) < 50


def test_an_empty_side_names_the_shares_that_work():
    records = cats(map(image, range(3)))
    with pytest.raises(DataError, match="leaves none of the 3 samples of memory to evaluate on") as raised:
        view_of(records, mode="eval", holdout=1e-9)
    words = str(raised.value).split()
    for share in (words[words.index("from") + 1], words[words.index("from") + 3]):
        assert 0 < len(held(records, share=float(share))) < 3
    with pytest.raises(DataError, match="stay together"):
        held(cats([image(1, "a"), image(1, "b")]))


def test_the_order_of_the_sets_moves_nothing_where_one_has_roboflow_names_for_the_others_files():
    plain = cats(image(n, f"a{n}", file_name=f"{n}.jpg") for n in range(40))
    renamed = cats(image(n, f"b{n}", file_name=f"{n}_jpg.rf.{n:032x}.jpg") for n in range(40))
    expected = {str(n) for n in range(40) if xxhash.xxh3_64_intdigest(b"photo %d_jpg" % n) < 0.3 * 2**64}
    assert {key[1:] for key in held(plain, renamed)} == {key[1:] for key in held(renamed, plain)} == expected
