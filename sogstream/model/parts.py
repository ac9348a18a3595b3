"""A Part is a run of splats that share their buffers. It gives a decoder for each of its fields."""

from __future__ import annotations

from abc import ABC, abstractmethod

from sogstream.model.arrays import Array
from sogstream.model.boxes import Box
from sogstream.model.buffers import Use
from sogstream.model.decoders import Decoder
from sogstream.model.rows import Selection


class Part(ABC):
    name: str
    count: int
    sh_bands: int
    remote: bool = False
    in_process: bool = False  # no other process can reach it
    fingerprint: str  # the same at each `open` of the same contents; for resuming and skipping
    token: str  # never the same for other contents; for dask keys

    @property
    @abstractmethod
    def bounds(self) -> Box:
        """A box that holds every centre."""

    @abstractmethod
    def decoder(self, name: str, rows: Selection, use: Use) -> Decoder | None:
        """For these rows of a field, if the part holds that field itself."""

    def near(self, rows: Selection, low: Array, high: Array) -> Selection:
        """Those of the rows that may be in a box, as far as is known without decoding."""
        return rows
