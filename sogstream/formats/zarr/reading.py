"""The store's entry in the table of formats."""

from sogstream.formats.findings import Findings
from sogstream.formats.table import SceneFile
from sogstream.formats.zarr.parts import store_view
from sogstream.formats.zarr.validation import check_store
from sogstream.limits import Limits
from sogstream.model.view import View


def recognises(file: SceneFile) -> bool:
    return "zarr_format" in file.content


def open_view(file: SceneFile, lod: int | str, limits: Limits) -> View:
    return store_view(file, limits)


def validate(file: SceneFile, limits: Limits, findings: Findings, deep: bool) -> None:
    check_store(store_view(file, limits), findings, deep=deep)
