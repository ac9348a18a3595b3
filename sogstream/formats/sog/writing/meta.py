"""The `meta.json` of a SOG scene that is being written."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sogstream.fingerprints import fingerprint
from sogstream.formats.sog.writing.blind import BlindColumn
from sogstream.formats.sog.writing.codebooks import nearest_codes
from sogstream.formats.sog.writing.palettes import Palette
from sogstream.model.fields import COEFFICIENTS, SCENE_ID
from sogstream.model.statements import with_true_comments
from sogstream.model.view import View

NAME = "meta.json"
NOTE = "sogstream_batch"  # the key in `asset` under which a batch records its work
FILES = {
    "means": ["means_l.webp", "means_u.webp"],
    "scales": ["scales.webp"],
    "quats": ["quats.webp"],
    "sh0": ["sh0.webp"],
    "shN": ["shN_centroids.webp", "shN_labels.webp"],
}


def blind_file(index: int) -> str:
    return f"blind_{index}.webp"


def asset(contents: Iterable[bytes] = (), note: str | None = None) -> dict[str, str]:
    """The `asset` of a JSON file, with a digest of the `contents` of the files that it names.

    The digest makes the JSON change whenever an image does. Over HTTP, the JSON is all that tells
    a reader or a batch that a scene was replaced.
    """
    digest = fingerprint([fingerprint(data) for data in contents])
    return {"generator": "sogstream", "digest": digest, **({NOTE: note} if note else {})}


def document(
    view: View,
    version: int,
    tables: Mapping[str, Any],
    greatest_opacity: float,
    palette: Palette | None,
    blind_images: Sequence[Sequence[BlindColumn]],
) -> dict[str, Any]:
    """Every key but `asset`. `tables` has the position range, the codebooks and the opacities."""
    info = view.info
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
        "opacity": {"max": opacity} if opacity > 1 else None,
        "blind": [
            {"files": [blind_file(index)], "fields": [column.declaration for column in image]}
            for index, image in enumerate(blind_images)
        ]
        or None,
        **remarks_of(view),
    }
    return {
        "version": version,
        "count": info.count,
        **{name: {**section, "files": FILES[name]} for name, section in sections.items()},
        **{key: value for key, value in optional.items() if value is not None},
    }


def remarks_of(view: View) -> dict[str, Any]:
    """The keys that a `meta.json` and an index share. Those that are None are not written."""
    return {
        "model": None if view.info.model == "default" else view.info.model,
        "extras": _extras_of(view),
        "comments": with_true_comments(view).info.comments or None,
        **view.info.place.as_keys(),
    }


def _extras_of(view: View) -> Any:
    """Joined scenes list their extras. If all are equal, they are written once, as they were."""
    extras = view.info.extras
    is_listed = isinstance(extras, list) and len(extras) == len(view.sources)
    if SCENE_ID in view.schema.held and is_listed:
        distinct = {json.dumps(entry, sort_keys=True) for entry in extras}
        extras = extras[0] if len(distinct) == 1 else extras
    return None if _is_blank(extras) else extras


def _is_blank(extras: object) -> bool:
    if isinstance(extras, list) and extras:
        return all(map(_is_blank, extras))
    return extras is None


def as_bytes(document: Mapping[str, Any]) -> bytes:
    """Strict JSON, as browsers need it: a NaN in the extras becomes null."""
    strict = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return json.dumps(strict, separators=(",", ":")).encode()
