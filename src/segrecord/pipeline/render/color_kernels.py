"""The compiled loops of the color steps.

The color changes work in place on uint8 [3, N]: the red, green and blue of N pixels. They are float32
arithmetic without branches or tables, which compiles to vector instructions. `jitter` is float32 [5]:
brightness, contrast before, saturation, hue, and contrast after.
"""

from __future__ import annotations

import numpy as np

from segrecord.core.kernels import inlined, kernel

_f = np.float32
_CHUNK = 1024  # pixels
_Three = tuple[np.float32, np.float32, np.float32]


@inlined
def _clip(value: np.float32, top: float) -> np.float32:
    value = value if value > _f(0) else _f(0)
    return value if value < _f(top) else _f(top)


@inlined
def _below(value: np.float32, top: float) -> np.float32:
    return value if value < _f(top) else _f(top)


@inlined
def _rounded(value: np.float32) -> np.uint8:
    """For a value from 0 to 255. Adding 2²³ leaves the nearest whole number in the low bits."""
    return np.uint8(_f(value + _f(2**23)).view(np.int32))


@inlined
def _hexagon(red: np.float32, green: np.float32, blue: np.float32) -> _Three:
    """The highest channel, the chroma (highest less lowest), and the hue in sixths of a turn × chroma."""
    high, low = (red, green) if red > green else (green, red)
    high, low = high if high > blue else blue, low if low < blue else blue
    chroma = high - low
    other = blue - red + _f(2) * chroma if high == green else red - green + _f(4) * chroma
    return high, chroma, green - blue if high == red else other


@inlined
def _channel(value: np.float32, chroma: np.float32, sixths: np.float32, peak: float) -> np.float32:
    """From HSV, with the hue in [0, 6]: the channel that is brightest at the hue `peak`."""
    away = abs(sixths - _f(peak))
    away = away if away < _f(3) else _f(6) - away
    return value - chroma * _clip(away - _f(1), 1)


@inlined
def _byte(value: np.float32) -> np.uint8:
    return np.uint8(np.int32(_clip(value, 255)))


@inlined
def _levels(value: np.uint8, brightness: np.float32, contrast: np.float32) -> np.float32:
    return np.floor(_clip(np.floor(_clip(_f(value) + brightness, 255)) * contrast, 255))


@inlined
def _ratio(top: np.float32, unit: float, bottom: np.float32) -> np.float32:
    """top × unit / bottom, in the fixed-point steps of OpenCV's conversion of bytes to HSV."""
    factor = np.rint(_f(unit * 4096) / (bottom if bottom > _f(1) else _f(1)))
    return np.floor((top * factor + _f(2048)) * _f(1 / 4096))


@kernel
def jitter_in_bytes(pixels: np.ndarray, jitter: np.ndarray) -> None:
    """Rounded and clipped after each change, with the hue a whole number of 180ths of a turn from 0 up."""
    brightness, before, gain, turn, after = jitter[0], jitter[1], jitter[2], jitter[3], jitter[4]
    if gain == 1 and turn == 0:
        flat = pixels.reshape(-1)
        for n in range(len(flat)):
            flat[n] = _byte(_levels(flat[n], brightness, before) * after)
        return
    reds, greens, blues = pixels[0], pixels[1], pixels[2]
    for n in range(len(reds)):
        value, chroma, angle = _hexagon(
            _levels(reds[n], brightness, before),
            _levels(greens[n], brightness, before),
            _levels(blues[n], brightness, before),
        )
        hue = _ratio(angle, 30, chroma) + turn
        hue = hue + _f(180) if hue < _f(0) else hue
        sixths = (hue - _f(180) if hue >= _f(180) else hue) * _f(1 / 30)
        chroma = value * np.floor(_clip(_ratio(chroma, 255, value) * gain, 255)) * _f(1 / 255)
        reds[n] = _byte(np.rint(_channel(value, chroma, sixths, 0)) * after)
        greens[n] = _byte(np.rint(_channel(value, chroma, sixths, 2)) * after)
        blues[n] = _byte(np.rint(_channel(value, chroma, sixths, 4)) * after)


@kernel
def jitter_in_floats(pixels: np.ndarray, jitter: np.ndarray) -> None:
    """Rounded and clipped only at the end, with the hue in degrees from 0 to 360."""
    brightness, before, gain, turn, after = jitter[0], jitter[1], jitter[2], jitter[3], jitter[4]
    if gain == 1 and turn == 0:
        flat = pixels.reshape(-1)
        for n in range(len(flat)):
            flat[n] = _byte(np.rint((_f(flat[n]) + brightness) * before * after))
        return
    reds, greens, blues = pixels[0], pixels[1], pixels[2]
    for n in range(len(reds)):
        value, chroma, angle = _hexagon(
            (_f(reds[n]) + brightness) * before,
            (_f(greens[n]) + brightness) * before,
            (_f(blues[n]) + brightness) * before,
        )
        sixths = angle / (chroma + _f(1e-7)) + turn * _f(1 / 60)
        sixths = sixths + _f(6) if sixths < _f(0) else sixths
        sixths = sixths - _f(6) if sixths >= _f(6) else sixths
        chroma *= gain * value / (abs(value) + _f(1e-7))  # As in OpenCV, where a value can be below zero.
        reds[n] = _byte(np.rint(_channel(value, chroma, sixths, 0) * after))
        greens[n] = _byte(np.rint(_channel(value, chroma, sixths, 2) * after))
        blues[n] = _byte(np.rint(_channel(value, chroma, sixths, 4) * after))


@kernel
def multiply_hsv(pixels: np.ndarray, gains: np.ndarray) -> None:
    """In place on uint8 [3, N]. The three float32 gains are from 0 to 2.

    It takes a chunk through four short loops. In one long loop, each step would wait for the one before.
    """
    hue_gain, saturation_gain, value_gain = gains[0], gains[1], gains[2]
    values, chromas, sixths = np.empty(_CHUNK, _f), np.empty(_CHUNK, _f), np.empty(_CHUNK, _f)
    for start in range(0, pixels.shape[1], _CHUNK):
        reds, greens, blues = pixels[0, start : start + _CHUNK], pixels[1, start:], pixels[2, start:]
        for n in range(len(reds)):
            values[n], chromas[n], sixths[n] = _hexagon(_f(reds[n]), _f(greens[n]), _f(blues[n]))
        for n in range(len(reds)):
            hue = _ratio(sixths[n], 30, chromas[n])
            hue = np.floor((hue + _f(180) if hue < _f(0) else hue) * hue_gain)
            sixths[n] = (hue - _f(180) if hue >= _f(180) else hue) * _f(1 / 30)
        for n in range(len(reds)):
            saturation = np.floor(_below(_ratio(chromas[n], 255, values[n]) * saturation_gain, 255))
            values[n] = np.floor(_below(values[n] * value_gain, 255))
            chromas[n] = values[n] * saturation * _f(1 / 255)
        for n in range(len(reds)):
            value, chroma, hue = values[n], chromas[n], sixths[n]
            reds[n] = _rounded(value - chroma * _clip(_f(2) - abs(hue - _f(3)), 1))
            greens[n] = _rounded(value - chroma * _clip(abs(hue - _f(2)) - _f(1), 1))
            blues[n] = _rounded(value - chroma * _clip(abs(hue - _f(4)) - _f(1), 1))


@kernel
def scale_bands(pixels: np.ndarray, levels: np.ndarray) -> None:
    """In place on uint8 or float32 [bands, N], as `BandGains` says."""
    for band in range(len(pixels)):
        values, before, gain, after = pixels[band], levels[band, 0], levels[band, 1], levels[band, 2]
        for n in range(len(values)):
            value = (_f(values[n]) - before) * gain + after
            values[n] = _byte(np.rint(value)) if pixels.itemsize == 1 else value


@kernel
def _mirrored(index: int, length: int) -> int:
    """An index beyond an edge, mirrored about the outermost pixel."""
    period = max(2 * length - 2, 1)
    return min(index % period, -index % period)


@kernel
def box_blur(rows: np.ndarray, size: int) -> np.ndarray:
    """The box filter of an RGB image as uint8 [H, 3 × W], with an odd size of at most 255."""
    (height, length), reach = rows.shape, size // 2
    out, gain = np.empty_like(rows), _f(1 / size**2)
    padded, sums = np.zeros(length + 6 * reach, np.uint16), np.empty(length, np.int32)
    columns = padded[3 * reach : 3 * reach + length]  # the sums down each column of the square
    for y in range(-size + 1, height):
        entering = rows[_mirrored(y + reach, height)]
        for x in range(length):
            columns[x] += entering[x]
        if y < 0:
            continue
        for n in range(1, reach + 1):
            for x in (-n, length // 3 - 1 + n):
                for channel in range(3):
                    padded[3 * (x + reach) + channel] = columns[3 * _mirrored(x, length // 3) + channel]
        sums[:] = 0
        for n in range(size):
            shifted = padded[3 * n :]
            for x in range(length):
                sums[x] += shifted[x]
        leaving, target = rows[_mirrored(y - reach, height)], out[y]
        for x in range(length):
            target[x] = np.int32(_f(sums[x]) * gain + _f(0.5))
            columns[x] -= leaving[x]
    return out
