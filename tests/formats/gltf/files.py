"""glTF files made and taken apart without sogstream's help."""

import json
import struct

import numpy as np

K = "KHR_gaussian_splatting"
Z = f"{K}_compression_spz_2"
HARMONICS = [f"{K}:SH_DEGREE_{band}_COEF_{n}" for band in (1, 2, 3) for n in range(2 * band + 1)]
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}


def attributes_of(arrays):
    """The values as they are, with no turn."""
    quats = arrays["quats"] / np.linalg.norm(arrays["quats"], axis=1, keepdims=True)
    return {
        "POSITION": arrays["means"],
        f"{K}:ROTATION": quats[:, [1, 2, 3, 0]],
        f"{K}:SCALE": np.exp(arrays["log_scales"]),
        f"{K}:OPACITY": arrays["opacities"][:, None],
        f"{K}:SH_DEGREE_0_COEF_0": arrays["sh0"],
    } | dict(zip(HARMONICS, arrays["shN"].swapaxes(0, 1) if "shN" in arrays else (), strict=False))


def built(*primitives, gap=0, interleaved=False):
    """The JSON and the buffer. `gap` bytes follow each record but the last."""
    document = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}]}
    accessors, views, listed, data = [], [], [], b""
    for attributes in primitives:
        numbers = {}
        for names in [attributes] if interleaved else ([name] for name in attributes):
            columns = []
            for name in names:
                values, numbers[name] = np.ascontiguousarray(attributes[name]), len(accessors)
                accessors.append(
                    {
                        "bufferView": len(views),
                        "byteOffset": sum(column.shape[1] for column in columns),
                        "componentType": COMPONENTS[values.dtype.name],
                        "normalized": values.dtype.kind != "f",
                        "count": len(values),
                        "type": {width: kind for kind, width in WIDTHS.items()}[values.shape[1]],
                    }
                )
                columns.append(values.view(np.uint8))
            records = np.hstack([*columns, np.full((len(values), gap), 255, np.uint8)])
            own = records.tobytes()[: records.size - gap]
            view = {"byteOffset": len(data), "byteLength": len(own), "byteStride": records.shape[1]}
            views.append({"buffer": 0, **view})
            data += own
        listed.append({"mode": 0, "attributes": numbers, "extensions": {K: {"kernel": "ellipse"}}})
    document |= {"accessors": accessors, "bufferViews": views, "meshes": [{"primitives": listed}]}
    return document | {"buffers": [{"byteLength": len(data)}]}, data


def glb(document, data):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(data), len(text), b"JSON")
    return header + text + struct.pack("<I4s", len(data), b"BIN\0") + data


def parsed(file):
    mark, version, size, length, kind = struct.unpack_from("<4sIII4s", file)
    assert (mark, version, size, kind) == (b"glTF", 2, len(file), b"JSON")
    data = file[28 + length :]
    assert struct.unpack_from("<I4s", file, 20 + length) == (len(data), b"BIN\0")
    assert length % 4 == len(data) % 4 == 0
    return json.loads(file[20 : 20 + length]), data


def assert_alike(found, expected, tolerance=1e-5):
    """Shapes are compared as covariances, since a quaternion has any length and sign."""
    names = ["means", "covariances", "opacities", "sh0", "shN"]
    found, expected = found.read(names), expected.read(names)
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)
