"""The public names."""

from sogstream.api.conversion import Outcome, convert
from sogstream.api.opening import find, from_arrays, open, open_many, validate
from sogstream.api.scene import Scene
from sogstream.batch.catalog import catalog
from sogstream.batch.converting import convert_many
from sogstream.errors import (
    AccessError,
    ChangedError,
    ClusterError,
    DestinationError,
    ExistsError,
    FieldError,
    FormatError,
    LimitError,
    MissingExtraError,
    NotFoundError,
    OptionError,
    SogError,
    SourceError,
)
from sogstream.formats.findings import Finding
from sogstream.formats.sog.inventory import ImageInfo
from sogstream.limits import Limits
from sogstream.model.info import Info
from sogstream.ops.aligning import Alignment

__all__ = [
    "AccessError",
    "Alignment",
    "ChangedError",
    "ClusterError",
    "DestinationError",
    "ExistsError",
    "FieldError",
    "Finding",
    "FormatError",
    "ImageInfo",
    "Info",
    "LimitError",
    "Limits",
    "MissingExtraError",
    "NotFoundError",
    "OptionError",
    "Outcome",
    "Scene",
    "SogError",
    "SourceError",
    "catalog",
    "convert",
    "convert_many",
    "find",
    "from_arrays",
    "open",
    "open_many",
    "validate",
]
