"""What is wrong with a store."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from sogstream.engine.blocks import Block, split
from sogstream.engine.loading import load
from sogstream.errors import AccessError
from sogstream.formats.findings import Finding, Findings
from sogstream.formats.zarr.metadata import CENTROIDS
from sogstream.formats.zarr.parts import OpenStore, PackedPart, StorePart
from sogstream.io.filesystem import Entry
from sogstream.model.arrays import Array
from sogstream.model.buffers import Buffer
from sogstream.model.view import View


def check_store(view: View, findings: Findings, *, deep: bool) -> None:
    parts = [piece.part for piece in view.pieces if isinstance(piece.part, StorePart)]
    if not parts:
        return
    store = parts[0].store
    missing = _missing(store)
    for key in missing:
        cause = "the file is missing or cut short; convert the scene again"
        findings.found.append(Finding("error", f"{store.folder.child(key).name}: {cause}"))
    if deep:
        from sogstream.engine.running import run_calls
        from sogstream.engine.sharing import requiring

        calls = [partial(_check_file, chunk) for chunk in _files(store, parts, set(missing))]
        with requiring(view.origins):
            found = run_calls("validate", calls, here=view.in_process)
        if not missing and not any(found) and store.boxes is not None:
            found = _check_boxes(view, store.boxes, store.contents.rows.chunk_rows)
        findings.found += [finding for of_file in found for finding in of_file]


def _missing(store: OpenStore) -> list[str]:
    """Return the files that a listing, if allowed, shows to be missing. Links are not followed."""
    files: dict[str, Entry] = {}
    if store.folder.filesystem.listable:
        with suppress(AccessError):
            files = store.folder.files()
    links = tuple(f"{path}/" for path, entry in files.items() if entry.size is None)
    missing = store.contents.root.missing(files) if files else ()
    return [key for key in missing if not key.startswith(links)]


def _files(store: OpenStore, parts: list[StorePart], missing: set[str]) -> list[Buffer]:
    palettes = {
        part.number for part in parts if isinstance(part, PackedPart) and part.tables.sh_bands
    }
    return [
        store.rows(
            path, index, range(min(array.file_rows, array.shape[0] - index * array.file_rows))
        )
        for path, array in store.contents.arrays.items()
        for index in (palettes if path == CENTROIDS else range(array.file_count))
        if array.key(index) not in missing
    ]


def _check_file(chunk: Buffer) -> list[Finding]:
    findings = Findings(go_on=True)
    with findings.check():
        load(chunk)
    return findings.found


def _check_boxes(view: View, boxes: Array, chunk_rows: int) -> list[list[Finding]]:
    """Crops trust the boxes, so a box that is too small would silently lose splats."""
    from sogstream.engine.job import Job

    job, decoders = Job(view), view.decoders(["means"])
    check = partial(_outside, boxes, chunk_rows)
    keys = [job.over("boxes", check, run, decoders) for run in view.runs_of_about(2**21)]
    chunks = sorted({chunk for found in job.run(keys) for chunk in found})
    if not chunks:
        return []
    flaw = f"{len(chunks)} of its boxes do not hold their centres, first that of chunk {chunks[0]}"
    return [[Finding("error", f"{view.name}: {flaw}; crops would be wrong, so convert again")]]


def _outside(boxes: Array, chunk_rows: int, blocks: Iterator[Block]) -> list[int]:
    found = []
    for block in split(blocks, chunk_rows, aligned=True):
        centres, (low, high) = block.values("means"), boxes[block.start // chunk_rows]
        # Another machine's exp may round a packed centre differently.
        if ((centres < np.nextafter(low, -np.inf)) | (centres > np.nextafter(high, np.inf))).any():
            found.append(block.start // chunk_rows)
    return found
