"""The `meta.json` of what is written."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sogstream.formats.sog.writing.blind import BlindColumn
from sogstream.formats.sog.writing.codebooks import nearest_codes
from sogstream.formats.sog.writing.palettes import Palette
from sogstream.model.fields import COEFFICIENTS
from sogstream.model.info import Info

NAME = "meta.json"
NOTE = "sogstream_batch"  # a key of `asset`
FILES = {
    "means": ["means_l.webp", "means_u.webp"],
    "scales": ["scales.webp"],
    "quats": ["quats.webp"],
    "sh0": ["sh0.webp"],
    "shN": ["shN_centroids.webp", "shN_labels.webp"],
}


def blind_file(index: int) -> str:
    return f"blind_{index}.webp"


def asset(note: str | None = None) -> dict[str, str]:
    return {"generator": "sogstream", **({NOTE: note} if note else {})}


def document(
    info: Info,
    version: int,
    note: str | None,
    tables: Mapping[str, Any],
    greatest_opacity: float,
    palette: Palette | None,
    blind_images: Sequence[Sequence[BlindColumn]],
) -> dict[str, Any]:
    """`tables` has the position range, the codebooks and the opacities, by field."""
    mins, maxs = tables["means"].tolist()
    sections: dict[str, dict[str, Any]] = {
        "means": {"mins": mins, "maxs": maxs},
        "scales": {"codebook": tables["log_scales"].tolist()},
        "quats": {},
        "sh0": {"codebook": tables["sh0"].tolist()},
    }
    if palette:
        count, coefficients, _ = palette.entries.shape
        bands = COEFFICIENTS.index(coefficients)
        sections["shN"] = {"count": count, "bands": bands, "codebook": palette.codebook.tolist()}
    code = nearest_codes(tables["opacities"], np.array([greatest_opacity], np.float32))[0]
    opacity = float(tables["opacities"][code])
    optional = {
        "model": None if info.model == "default" else info.model,
        "opacity": {"max": opacity} if opacity > 1 else None,
        "blind": [
            {"files": [blind_file(index)], "fields": [column.declaration for column in image]}
            for index, image in enumerate(blind_images)
        ]
        or None,
        "extras": extras_of(info),
        "comments": list(info.comments) or None,
    }
    return {
        "version": version,
        "count": info.count,
        **{name: {**section, "files": FILES[name]} for name, section in sections.items()},
        **{key: value for key, value in optional.items() if value is not None},
        "asset": asset(note),
    }


def extras_of(info: Info) -> Any:
    """Joined scenes have a list of their extras, which says nothing if none had any."""
    return None if _is_blank(info.extras) else info.extras


def _is_blank(extras: object) -> bool:
    if isinstance(extras, list) and extras:
        return all(map(_is_blank, extras))
    return extras is None


def as_bytes(document: Mapping[str, Any]) -> bytes:
    """Strict JSON, since a browser reads no other: a NaN in the extras becomes null."""
    strict = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return json.dumps(strict, separators=(",", ":")).encode()
