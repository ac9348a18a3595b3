"""A part is a run of splats that share their images. It tells how to make each field."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import NamedTuple

from sogstream.chunks.inputs import Centroids, Image, Input, Palette, Positions, Texels
from sogstream.digests import digest
from sogstream.limits import Limits
from sogstream.sog import harmonics, kernels, lookups, tables
from sogstream.sog.derived import FORMULAS
from sogstream.sog.fields import SHN_COUNTED, SHN_FORMS, SHN_PLANAR, known_field
from sogstream.sog.meta import Meta
from sogstream.sog.tables import Box, Tables
from sogstream.sog.unreadable import guarded
from sogstream.sources.files import File, Opened


class Recipe(NamedTuple):
    kernel: kernels.Kernel
    inputs: dict[str, Input]  # by the role under which the kernel looks for them


class Part(ABC):
    name: str
    count: int
    sh_bands: int
    remote: bool
    identity: str  # the same at each `open` of the same contents; for resuming
    token: str  # never the same for other contents; for dask keys

    @property
    @abstractmethod
    def bounds(self) -> Box:
        """A box that holds every centre."""

    @abstractmethod
    def stored(self, name: str) -> Recipe | None:
        """The recipe of a field that this part holds itself."""

    def recipe(self, name: str) -> Recipe | None:
        """The recipe of a field, stored or derived."""
        if (found := self.stored(name)) or name not in FORMULAS:
            return found
        function, operand_names = FORMULAS[name]
        operands = [recipe for operand in operand_names if (recipe := self.stored(operand))]
        first = operands[0].kernel
        if len(operands) == 1 and isinstance(first, lookups.Bytes):
            return Recipe(first.mapped(function), operands[0].inputs)
        shape = known_field(name, self.sh_bands).shape
        return Recipe(
            kernels.Formula(function, tuple(recipe.kernel for recipe in operands), shape),
            {role: needed for recipe in operands for role, needed in recipe.inputs.items()},
        )


class CodedPart(Part):
    """A part that still has SOG's codes: from images, or from a packed store."""

    tables: Tables

    @abstractmethod
    def image(self, role: str) -> Input: ...

    @abstractmethod
    def scalar(self, name: str) -> Recipe | None:
        """The recipe of a blind field."""

    def stored(self, name: str) -> Recipe | None:
        recipe = self._recipe(name)
        return recipe and recipe._replace(
            kernel=guarded(recipe.kernel, name, self.tables, self.name)
        )

    def _recipe(self, name: str) -> Recipe | None:
        by_byte = self.tables.by_byte
        match name:
            case "means":
                recipe = self._from(lookups.Means(), "means_low", "means_high")
                recipe.inputs["positions"] = Positions(self.tables.position_range)
                return recipe
            case "quats" if self.tables.version >= 3:
                return self._from(lookups.ExponentialMap(), "quats")
            case "quats":
                return self._from(lookups.SmallestThree(), "quats")
            case "log_scales":
                return self._from(lookups.Bytes("scales", by_byte[tables.LOG_SCALES]), "scales")
            case "sh0":
                return self._from(lookups.Bytes("sh0", by_byte[tables.SH0]), "sh0")
            case "opacities":
                return self._from(lookups.Bytes("sh0", by_byte[tables.OPACITY], first=3), "sh0")
        return self._harmonics(name) if name in SHN_FORMS else self.scalar(name)

    def _harmonics(self, form: str) -> Recipe:
        if form == SHN_COUNTED:
            return self._from(harmonics.HarmonicCounts(self.tables), "labels", "centroids")
        planar = form == SHN_PLANAR
        recipe = self._from(harmonics.Harmonics(self.tables, planar=planar), "labels")
        recipe.inputs["palette"] = Palette(self.image("centroids"), self.tables, planar=planar)
        return recipe

    def _from(self, kernel: kernels.Kernel, *roles: str) -> Recipe:
        return Recipe(kernel, {role: self.image(role) for role in roles})


class SogPart(CodedPart):
    """One `meta.json` and its images."""

    def __init__(
        self, name: str, opened: Opened, meta: Meta, files: dict[str, File], limits: Limits
    ) -> None:
        self.name, self.meta, self.files, self._limits = name, meta, files, limits
        self.count, self.tables, self.sh_bands = meta.count, meta.tables, meta.tables.sh_bands
        self.remote = any(file.remote for file in files.values())
        identities = [file.identity for file in files.values()]
        if None in identities:  # nothing tells whether an image was replaced since another `open`
            self.identity = digest(name, opened.digest, opened.version.stamp, identities)
            self.token = os.urandom(16).hex()
        else:
            self.identity = digest(opened.digest, identities)
            self.token = digest(name, self.identity)

    @property
    def bounds(self) -> Box:
        return self.tables.bounds

    def image(self, role: str) -> Image:
        key = f"decode-{role}-{self.token}"
        if role == "centroids":
            return Centroids(key, self.files[role], self.tables, self._limits)
        return Texels(key, self.files[role], role, self.count, self._limits)

    def scalar(self, name: str) -> Recipe | None:
        field = self.meta.blind.get(name)
        return None if field is None else self._from(kernels.Blind(field), field.role)
