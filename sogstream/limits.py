"""The sizes past which a scene is refused before memory is spent on it."""

from dataclasses import dataclass

from sogstream.errors import LimitError
from sogstream.spelling import Message


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The sizes past which `open` refuses a scene, with a `LimitError`, before spending memory.

    Attributes:
        splats: Splats in one file or part. A file that is read by ranges, as a trainer's PLY is, is
            exempt from the default.
        upload_bytes: Bytes of a file object, which is read whole. It may also have no more than
            `meta_bytes` and 1,024 bytes for each of `splats`.
        meta_bytes: Bytes of a `meta.json`, a PLY header, a GLB's JSON or SPZ's extensions.
        index_bytes: Bytes of a `lod-meta.json`, a `.gltf`, a `zarr.json` or a ZIP's directory.
        parts: Parts of a streamed scene, ranges of a PLY or a glTF, or scenes of `open_many`.
        tree_depth: Levels of a streamed scene's tree.
        extras_depth: Nesting of `extras`.
        palette: Entries in a palette of harmonics.
        blind_fields: Custom fields in one part, or columns of a PLY file besides a splat's own.
        inflation: How many times over a ZIP member, gzip or zstd may inflate, once it is over
            16 MiB (1 MiB for JSON).
        lossy: Whether to read a lossy image of the centres' high bytes or of the palette's labels.

    Example:
        >>> scene = sogstream.open("assets/demo.sog", limits=sogstream.Limits(splats=200_000_000))
    """

    splats: int = 100_000_000
    upload_bytes: int = 4 * 2**30
    meta_bytes: int = 16 * 2**20
    index_bytes: int = 512 * 2**20
    parts: int = 100_000
    tree_depth: int = 256
    extras_depth: int = 100
    palette: int = 2**20
    blind_fields: int = 1024
    inflation: int = 100
    lossy: bool = False

    def check(self, limit: str, found: float, where: str, what: str) -> None:
        """Refuse `found` (so many of `what`) if it is past the limit of that name."""
        allowed = getattr(self, limit)
        if found > allowed:
            raise LimitError(
                f"{where}: {found:,.0f} {what}, over the limit of {allowed:,}; " + remedy(limit)
            )


def remedy(limit: str) -> Message:
    shell = f"""--limits '{{"{limit}": ...}}'"""
    return "if that is real, pass " + Message(f"limits=Limits({limit}=...)", for_the_shell=shell)
