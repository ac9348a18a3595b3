"""SOG's entry in the table of formats: a bundle, a folder, a streamed scene or LCC2."""

from sogstream.formats.containers import is_index
from sogstream.formats.findings import Findings
from sogstream.formats.sog import validation
from sogstream.formats.sog.opening import single_view, streamed_view
from sogstream.formats.table import SceneFile
from sogstream.limits import Limits
from sogstream.model.view import View


def recognises(file: SceneFile) -> bool:
    """Any JSON but a store's is taken for SOG's, so that the error says what it lacks."""
    return file.is_document and "zarr_format" not in file.content


def open_view(file: SceneFile, lod: int | str, limits: Limits) -> View:
    return streamed_view(file, lod, limits) if is_index(file.content) else single_view(file, limits)


def validate(file: SceneFile, limits: Limits, findings: Findings, deep: bool) -> None:
    check = validation.check_streamed if is_index(file.content) else validation.check_single
    check(file, limits, findings, deep=deep)
