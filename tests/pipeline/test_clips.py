import numpy as np

import segrecord
from tests.conftest import ROOT
from tests.pipeline.sets import InMemory, make_batches, make_record, noise, pad, samples_of


def videos(*lengths):
    rows = [
        make_record(np.full((4, 6, 3), n, np.uint8), label_map=np.full((4, 6), n))
        for n in range(sum(lengths))
    ]
    return InMemory(rows, "video", [(f"video {n}", length) for n, length in enumerate(lengths)])


def clips(records, mode="train", **options):
    return samples_of(make_batches(records, [pad(6, 4)], mode, clip={"frames": 3, "stride": 3}, **options))


def test_training_clips_keep_to_one_video_and_short_videos_are_used():
    samples = clips(videos(8, 5, 2))
    assert [each["index"].tolist() for each in samples] == [[0, 3, 6], [1, 4, 7], [8, 10, 12], [13, 14, -1]]
    assert samples[1]["image"][:, 0, 0, 0].tolist() == samples[1]["label_map"][:, 0, 0].tolist() == [1, 4, 7]
    assert samples[3]["image"][:, 0, 0, 0].tolist() == [13, 14, 14]
    assert samples[3]["label_map"][:, 0, 0].tolist() == [13, 14, 255]


def test_evaluation_visits_every_frame_once_in_order():
    indices = [each["index"].tolist() for each in clips(videos(7, 1, 3), "eval", batch_size=2)]
    assert indices == [[0, 1, 2], [3, 4, 5], [6, -1, -1], [7, -1, -1], [8, 9, 10], [-1, -1, -1]]


def test_a_clip_reads_only_its_own_frames():
    records = videos(200)
    samples_of(make_batches(records, [pad(6, 4)], clip={"frames": 3, "stride": 3}), consumed=193)
    assert records.reads == [193, 196, 199]


def test_one_plan_serves_a_whole_clip_on_any_rank():
    rng = np.random.default_rng(0)
    frame = make_record(noise(rng, 31, 45), label_map=rng.integers(0, 4, (31, 45)))
    records = InMemory([frame] * 15, "video", [("still", 15)])
    steps = [{"scale": {"ratio": [1, 2]}}, {"crop": {"width": 20, "height": 20}}, "flip", "ssd_color"]
    options = {"clip": {"frames": 4}, "train": {"shuffle": True}}
    samples = samples_of(make_batches(records, steps, **options))
    for sample in samples:
        assert (sample["image"] == sample["image"][0]).all() and (
            sample["label_map"] == sample["label_map"][0]
        ).all()
    assert len({sample["image"].tobytes() for sample in samples}) == 12
    second_rank = samples_of(make_batches(records, steps, rank=1, world_size=2, **options), consumed=4)
    np.testing.assert_equal(second_rank, samples[5::2])


def test_davis_frames_come_through_the_shipped_config_unchanged(shared, tmp_path):
    from PIL import Image

    segrecord.convert(shared / "data/davis2016", tmp_path, workers=1)
    settings = [f"records={tmp_path}", "eval.split=train", "output.dtype=uint8"]
    dataset = segrecord.create_dataset(
        segrecord.load_config(ROOT / "config/davis_clips.yaml", settings), "eval"
    )
    (batch,) = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    assert batch["index"].tolist() == [[0, 1, 2, 3, 4, -1, -1, -1]]
    for n in range(5):
        image = Image.open(shared / f"data/davis2016/JPEGImages/480p/car-shadow/0000{n}.jpg")
        mask = Image.open(shared / f"data/davis2016/Annotations/480p/car-shadow/0000{n}.png")
        np.testing.assert_array_equal(batch["image"][0, n].transpose(1, 2, 0), image)
        np.testing.assert_array_equal(batch["label_map"][0, n], np.asarray(mask.convert("L")) > 0)
