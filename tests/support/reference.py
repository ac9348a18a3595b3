"""Read the PLY files that splat-transform decodes scenes to, and compare fields with them."""

import numpy as np
from plyfile import PlyData

TOLERANCE = 1e-6
CODEBOOK_FIELDS = ("log_scales", "sh0", "shN")


def read_ply_fields(path):
    """The stored fields of a 3DGS PLY file. A 2dgs file gives `log_scales` two columns."""
    vertices = PlyData.read(str(path))["vertex"].data
    columns = {name: np.array(vertices[name]) for name in vertices.dtype.names}

    def take(*names):
        return np.stack([columns.pop(name) for name in names], axis=1)

    def take_numbered(prefix):
        count = sum(name.removeprefix(prefix).isdigit() for name in columns)
        return take(*(f"{prefix}{index}" for index in range(count)))

    logits, opacities = columns.pop("opacity", None), columns.pop("opacity_linear", None)
    if opacities is None:
        with np.errstate(over="ignore"):
            opacities = (1 / (1 + np.exp(-logits.astype(np.float64)))).astype(np.float32)
    fields = {
        "means": take("x", "y", "z"),
        "quats": take_numbered("rot_"),
        "log_scales": take_numbered("scale_"),
        "opacities": opacities,
        "sh0": take_numbered("f_dc_"),
    }
    if "f_rest_0" in columns:
        rest = take_numbered("f_rest_")
        by_channel = rest.reshape(len(rest), 3, rest.shape[1] // 3)
        fields["shN"] = np.ascontiguousarray(by_channel.transpose(0, 2, 1))
    for name, values in columns.items():
        if name not in ("nx", "ny", "nz"):
            fields[name] = values.astype(np.float32 if values.dtype.kind == "f" else np.uint32)
    return fields


def assert_matches_reference(fields, expected):
    """Codebook values and integers are bit-identical; the rest within 1e-6, relative above 1."""
    assert set(fields) == set(expected), f"fields {list(fields)}, expected {list(expected)}"
    for name, wanted in expected.items():
        found = np.asarray(fields[name])
        if name == "log_scales" and wanted.shape[1] == 2:
            found = found[:, :2]  # a 2dgs PLY has no third scale to compare with
        _assert_same_layout(name, found, wanted)
        if name in CODEBOOK_FIELDS or wanted.dtype.kind != "f":
            _assert_all(name, _bits(found) == _bits(wanted), found, wanted)
        else:
            scale = np.maximum(1, np.abs(np.nan_to_num(wanted)), dtype=np.float64)
            close = np.isclose(found / scale, wanted / scale, 0, TOLERANCE, equal_nan=True)
            _assert_all(name, close, found, wanted)


def assert_same(a, b):
    """Two dicts of arrays have the same keys in the same order, dtypes, shapes and bytes."""
    assert list(a) == list(b), f"fields {list(a)}, expected {list(b)}"
    for name in a:
        found, wanted = np.asarray(a[name]), np.asarray(b[name])
        _assert_same_layout(name, found, wanted)
        _assert_all(name, _bits(found) == _bits(wanted), found, wanted)


def _bits(values):
    return values.view(f"u{values.itemsize}")


def _assert_same_layout(name, found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (
        f"{name} is {found.dtype} {found.shape}, expected {wanted.dtype} {wanted.shape}"
    )


def _assert_all(name, agrees, found, wanted):
    if not agrees.all():
        first = tuple(np.argwhere(~agrees)[0].tolist())
        raise AssertionError(
            f"{name} differs in {(~agrees).sum()} of {agrees.size} values, "
            f"first at {first}: {found[first]!r}, expected {wanted[first]!r}"
        )
