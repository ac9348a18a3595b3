"""Write SOG version 1, which splat-transform reads but no longer writes."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image
from procedural import Splats, logit

PALETTE_ENTRIES_PER_ROW = 64
# Past 256, so that labels need their second byte.
PALETTE_SIZE = 5 * PALETTE_ENTRIES_PER_ROW
# Not zero, so that a reader that takes padding for splats shows it.
PADDING_BYTE = 171


def write_version1(folder: Path, splats: Splats) -> None:
    folder.mkdir(parents=True)
    count = len(splats.means)
    width = 4 * math.ceil(math.sqrt(count) / 4)

    def section(values: np.ndarray, images: dict[str, np.ndarray], **rest: object) -> dict:
        files = [write_image(folder / f"{name}.webp", images[name], width) for name in images]
        return {"shape": list(values.shape), "dtype": "float32", **rest, "files": files}

    log_means = np.sign(splats.means) * np.log1p(np.abs(splats.means))
    means, means_range = quantize(log_means, levels=65535)
    scales, scales_range = quantize(splats.log_scales)
    colors_and_logits = np.column_stack([splats.sh0, logit(splats.opacities)])
    sh0, sh0_range = quantize(colors_and_logits)
    meta = {
        "means": section(means, {"means_l": means & 255, "means_u": means >> 8}, **means_range),
        "scales": section(scales, {"scales": scales}, **scales_range),
        "quats": section(
            splats.quats,
            {"quats": smallest_three(splats.quats)},
            dtype="uint8",
            encoding="quaternion_packed",
        ),
        "sh0": section(sh0[:, None], {"sh0": sh0}, **sh0_range),
    }

    if coefficients := splats.shN.shape[1]:
        palette = splats.shN[:PALETTE_SIZE]
        labels = np.array([((palette - row) ** 2).sum(axis=(1, 2)).argmin() for row in splats.shN])
        codes, palette_range = quantize(palette.ravel())
        meta["shN"] = section(
            splats.shN,
            {"shN_labels": np.column_stack([labels & 255, labels >> 8])},
            quantization=8,
            **palette_range,
        )
        centroids = write_image(
            folder / "shN_centroids.webp",
            codes.reshape(-1, 3),
            PALETTE_ENTRIES_PER_ROW * coefficients,
        )
        meta["shN"]["files"].insert(0, centroids)

    (folder / "meta.json").write_text(json.dumps(meta, indent=2) + "\n")


def quantize(values: np.ndarray, levels: int = 255) -> tuple[np.ndarray, dict]:
    """Each column's codes, and the range that they span."""
    mins, maxs = values.min(axis=0), values.max(axis=0)
    codes = np.rint((values - mins) / (maxs - mins) * levels).astype(np.uint16)
    return codes, {"mins": mins.tolist(), "maxs": maxs.tolist()}


def smallest_three(quats: np.ndarray) -> np.ndarray:
    largest = np.abs(quats).argmax(axis=1)
    is_largest = np.arange(4) == largest[:, None]
    others = (quats * np.sign(quats[is_largest])[:, None])[~is_largest].reshape(-1, 3)
    return np.column_stack([np.rint((others * math.sqrt(2) + 1) / 2 * 255), 252 + largest])


def write_image(path: Path, codes: np.ndarray, width: int) -> str:
    """Write one texel for each row of `codes`, and return the file's name."""
    count, channels = codes.shape
    texels = np.full((math.ceil(count / width) * width, 4), PADDING_BYTE, np.uint8)
    texels[:count] = (0, 0, 0, 255)
    texels[:count, :channels] = codes
    # Without `exact`, libwebp discards the colour under alpha 0.
    Image.fromarray(texels.reshape(-1, width, 4)).save(path, lossless=True, exact=True)
    return path.name
