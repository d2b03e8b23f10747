import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from segrecord.core.record import Encoded, Record
from segrecord.store import codecs
from segrecord.store.codecs import strips, zstd
from tests.coco_sets import pixels


def encode_strips(image):
    """As the first release wrote them."""
    frames = []
    for top in range(0, len(image), 32):
        planes = image[top : top + 32].transpose(2, 0, 1).copy()
        planes[::2] -= planes[1]
        frames.append(zstd.compress(np.diff(planes, axis=1, prepend=np.uint8(0))))
    return b"".join([np.cumsum([len(frame) for frame in frames]).astype("<u4").tobytes(), *frames])


@given(st.integers(1, 100), st.integers(1, 50), st.data())
def test_strips_come_back_whole_and_in_any_window(height, width, data):
    image = pixels(height * width, height, width)
    packed = encode_strips(image)
    assert np.array_equal(strips.decode(packed, height, width), image)
    x0, x1 = sorted(data.draw(st.integers(0, width)) for _ in range(2))
    y0, y1 = sorted(data.draw(st.integers(0, height)) for _ in range(2))
    part = strips.decode(packed, height, width, (x0, y0, x1, y1))
    assert np.array_equal(part[y0:y1, x0:x1], image[y0:y1, x0:x1])


@given(arrays(st.sampled_from([np.uint8, np.uint16, np.int32]), array_shapes(min_dims=2, max_dims=2)))
def test_label_maps_come_back(values):
    record = Record("", *values.shape, Encoded("", b""), label_map=codecs.encode_label_map(values))
    assert np.array_equal(codecs.decode_label_map(record), values)


def test_a_block_never_yields_more_than_expected():
    with pytest.raises(ValueError, match="does not hold the expected 10 bytes"):
        zstd.decompress(zstd.compress(np.zeros(10**6, np.uint8)), 10)


FUZZ = """
import random
import numpy as np
from segrecord.store.codecs import strips
from tests.store.test_codecs import encode_strips

generator, decoded = random.Random(0), 0
for _ in range(3000):
    height, width = generator.randint(1, 70), generator.randint(1, 20)
    image = np.frombuffer(generator.randbytes(height * width * 3), np.uint8).reshape(height, width, 3) & 3
    data = bytearray(encode_strips(image))
    fault = generator.randrange(5)
    if fault == 0:
        data[generator.randrange(len(data))] = generator.randrange(256)
    elif fault == 1:
        del data[generator.randrange(len(data)) :]
    elif fault == 2:
        height, width = generator.choice([(width, height), (height + 1, width), (height, width + 1)])
    window = [generator.randint(-40, 110) for _ in range(4)] if fault > 2 else None
    try:
        result = strips.decode(bytes(data), height, width, window)
    except ValueError:
        if window:
            raise
        continue
    decoded += 1
    if window:
        x0, y0, x1, y1 = (max(side, 0) for side in window)
        np.testing.assert_array_equal(result[y0:y1, x0:x1], image[y0:y1, x0:x1])
print(decoded)
"""


@pytest.mark.slow
def test_fuzzed_strips_and_windows_stay_in_bounds(tmp_path):
    checked = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert 1000 < int(subprocess.check_output([sys.executable, "-c", FUZZ], env=checked)) < 2500
