"""The two codings of a rotation. Both depend on the bytes' squares only through their sum,
an integer, so square roots and sines are looked up too."""

from functools import cache

import numpy as np

from sogstream.format.tables import Array

FIRST_TAG = 252  # alpha names the component left out: 252 for w to 255 for z

_ODD = 2 * np.arange(256) - 255  # a kept component is this over 255 sqrt(2)
_SUMS = 3 * (255**2 - 1) // 8 + 1  # an odd square is 8 k + 1; three of them give so many sums
_LEFT_OUT, _ONE, _ZERO = 256, 256 + _SUMS, 257 + _SUMS  # where these start in the table


@cache
def smallest_three_table() -> Array:
    """Every value that a component can have in versions 1 and 2."""
    kept = _ODD / 255 / np.sqrt(2)
    squares = (8 * np.arange(_SUMS) + 3) / (2 * 255**2)
    return np.concatenate([kept, np.sqrt(np.maximum(0, 1 - squares)), [1, 0]]).astype(np.float32)


@cache
def _by_byte_pairs() -> tuple[Array, Array]:
    """Look-ups by `r g` and by `b a` that add up to the index of the component left out."""
    eighths = (_ODD**2 - 1) // 8
    first = eighths[None, :] + eighths[:, None]
    second = np.tile(eighths + _LEFT_OUT, 256)
    return first.astype(np.uint16).ravel(), second.astype(np.uint16)


def smallest_three_codes(texels: Array) -> Array:
    """For each texel, the indices of `w x y z` in `smallest_three_table`."""
    pairs, words = texels.view("<u2"), texels.view("<u4")[:, 0]
    by_red_green, by_blue = _by_byte_pairs()
    left_out = by_red_green.take(pairs[:, 0], mode="clip")
    left_out += by_blue.take(pairs[:, 1], mode="clip")

    # Moving the bytes from the tag's place on up by one opens a gap for the fourth component.
    place = (words >> 24) & 3
    moved = words & (np.uint32(0xFFFFFFFF) << (place << 3))
    spread = (words ^ moved) | (moved << 8)
    codes: Array = spread.view(np.uint8).astype(np.uint16)
    codes[np.arange(0, len(codes), 4) + place] = left_out
    codes = codes.reshape(-1, 4)
    if words.min(initial=0xFFFFFFFF) >> 24 < FIRST_TAG:
        codes[texels[:, 3] < FIRST_TAG] = _ONE, _ZERO, _ZERO, _ZERO
    return codes


@cache
def _exponential_tables() -> tuple[Array, Array]:
    """By the sum of the squared bytes: `w`, and what turns a centred byte into `x`, `y` or `z`."""
    lengths = np.sqrt(np.arange(3 * 128**2 + 1.0))
    angles = lengths / 127 * (np.pi / 2)
    return np.cos(angles).astype(np.float32), np.sin(angles) / np.maximum(lengths, 1)


def exponential_map(texels: Array, out: Array) -> None:
    """Version 3's rotations, into `out`."""
    centred = texels[:, :3].T.astype(np.int32, order="C")
    centred -= 128
    squares = centred * centred
    sums = (squares[0] + squares[1] + squares[2]).astype(np.intp)
    cosines, factors = _exponential_tables()
    out[:, 0] = cosines.take(sums, mode="clip")
    factor = factors.take(sums, mode="clip")
    for axis in range(3):
        out[:, axis + 1] = centred[axis] * factor
