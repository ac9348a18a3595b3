"""The two codings of a rotation. Both depend on the bytes' squares only through their sum,
an integer, so square roots and sines are looked up too."""

from functools import cache

import numpy as np

from sogstream.sog.copying import scratch
from sogstream.sog.tables import Array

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


def smallest_three_codes(texels: Array) -> Array:
    """For each texel, the indices of `w x y z` in `smallest_three_table`.

    A texel is widened to four lanes of 16 bits, which are then worked on as one 64-bit word.
    """
    lanes = scratch("codes", (4, len(texels), 4), "<u2")
    codes, products = lanes[:2]
    words, left_out, place, moved = lanes.view("<u8")[..., 0]  # the first two are those, as words
    codes[...] = texels
    # Each byte b takes b (255 - b) / 2 off the largest sum of squares.
    np.subtract(255, codes, out=products)
    products *= codes
    left_out *= 0x0001_0001_0001_0000  # adds up r, g and b in the top lane
    left_out >>= 48 + 1  # that lane, halved
    np.subtract(_LEFT_OUT + _SUMS - 1, left_out, out=left_out)
    # Moving the lanes from the tag's place on up by one opens a gap for the fourth component.
    np.right_shift(words, 48 - 4, out=place)
    place &= 3 * 16  # the tag's two low bits times 16: where its lane starts
    np.left_shift(np.uint64(2**64 - 1), place, out=moved)
    moved &= words
    words ^= moved
    moved <<= 16
    words |= moved
    left_out <<= place
    words |= left_out
    if texels.view("<u4").min(initial=2**32 - 1) >> 24 < FIRST_TAG:
        codes[texels[:, 3] < FIRST_TAG] = _ONE, _ZERO, _ZERO, _ZERO
    return np.asarray(codes)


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
