"""Run by an interpreter that has TensorFlow: reads each folder of shards and decodes every record.

    python tensorflow_reader.py ROOT

writes ROOT/<folder>/read.json, {shard: [record, ...]}, in which an array is the name of a .npy file.
"""

import json
import sys
import uuid
from pathlib import Path

import numpy as np
import tensorflow as tf

LABEL = "image/segmentation/class/encoded"


def read_image(serialized):
    features = tf.train.Example.FromString(serialized).features.feature
    record = {key: single(feature) for key, feature in features.items()}
    wanted = {key: tf.io.FixedLenFeature((), tf.string) for key in ("image/encoded", LABEL) if key in record}
    parsed = tf.io.parse_single_example(serialized, wanted)
    record["pixels"] = tf.io.decode_image(parsed["image/encoded"], channels=3).numpy()
    if LABEL in record:  # `create_dataset` in deeplab2/trainer/runner_utils.py reads no other format.
        record[LABEL] = tf.io.decode_raw(parsed[LABEL], tf.int32).numpy().reshape(record["pixels"].shape[:2])
    return record


def read_video(serialized):
    message = tf.train.SequenceExample.FromString(serialized)
    record = {key: single(feature) for key, feature in message.context.feature.items()}
    wanted = {key: tf.io.FixedLenSequenceFeature((), tf.string) for key in message.feature_lists.feature_list}
    _, lists = tf.io.parse_single_sequence_example(serialized, sequence_features=wanted)
    labels = lists.pop("segmentation/object/encoded")
    record["segmentation/object/encoded"] = np.stack([tf.io.decode_png(each, 1)[..., 0] for each in labels])
    record["pixels"] = np.stack([tf.io.decode_image(each, 3) for each in lists["image/encoded"]])
    return {**record, **{key: list(values.numpy()) for key, values in lists.items()}}


def single(feature):
    (value,) = getattr(feature, feature.WhichOneof("kind")).value
    return value.decode() if isinstance(value, bytes) and len(value) < 64 else value


def read_folder(folder):
    def saved(value):
        name = f"{uuid.uuid4().hex}.npy"
        np.save(folder / name, np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value)
        return name

    read = read_video if folder.name.startswith("video") else read_image
    shards = {}
    for shard in sorted(folder.glob("*.tfrecord")):
        try:
            shards[shard.name] = [
                read(each) for each in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator()
            ]
        except tf.errors.DataLossError:
            shards[shard.name] = "corrupted"
    (folder / "read.json").write_text(json.dumps(shards, default=saved))


if __name__ == "__main__":
    for each in Path(sys.argv[1]).iterdir():
        read_folder(each)
