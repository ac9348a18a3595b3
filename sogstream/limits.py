"""The sizes past which a scene is refused before memory is spent on it."""

from dataclasses import dataclass

from sogstream.errors import LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What `open` accepts. Raise one with `open(source, limits=Limits(splats=200_000_000))`."""

    splats: int = 100_000_000
    """Splats in one part or file. A file that is read by ranges is exempt from this default."""
    meta_bytes: int = 16 * 2**20
    """Bytes of a `meta.json`, a PLY header or an SPZ file's extensions."""
    index_bytes: int = 512 * 2**20
    """Bytes of a `lod-meta.json`, a store's `zarr.json` or a ZIP's directory."""
    parts: int = 100_000
    """Parts of a streamed scene, or scenes of `open_many`."""
    tree_depth: int = 256
    """Levels of a streamed scene's tree."""
    extras_depth: int = 100
    """Nesting of `extras`."""
    palette: int = 2**20
    """Entries in a centroid image."""
    blind_fields: int = 1024
    """Blind fields in one part, or columns of a PLY file besides a splat's own."""
    inflation: int = 100
    """How many times over a ZIP member, gzip or zstd may inflate, past 16 MiB (JSON: 1 MiB)."""
    lossy: bool = False
    """Whether to read a lossy image of the centres' high bytes or of the labels."""

    def check(self, limit: str, found: float, where: str, what: str) -> None:
        """Refuse `found` (so many of `what`) if it is past the limit of that name."""
        allowed = getattr(self, limit)
        if found > allowed:
            raise LimitError(
                f"{where}: {found:,.0f} {what}, over the limit of {allowed:,}; {remedy(limit)}"
            )


def remedy(limit: str) -> str:
    return f"if that is real, pass limits=Limits({limit}=...)"
