"""What is fetched and decoded once and then serves many blocks: images, palettes, tables."""

from abc import ABC, abstractmethod

from sogstream.digests import digest
from sogstream.limits import Limits
from sogstream.sog import images, palette, tables
from sogstream.sog.tables import COEFFICIENTS, Array, Tables
from sogstream.sources.files import Data, File
from sogstream.sources.members import Member


class Input(ABC):
    key: str  # its name in dask graphs and in the cache
    nbytes: int  # once decoded
    remote: bool = False
    shared: bool = False  # the next part may need it too
    light: bool = False  # as quick to load as to use, so not worth a job of its own

    def fetch(self) -> Data:
        return b""

    @abstractmethod
    def decode(self, data: Data) -> Array: ...

    def load(self) -> Array:
        return self.decode(self.fetch())


class Image(Input):
    def __init__(self, key: str, file: File, most_texels: int, channels: int) -> None:
        self.key, self.file, self.remote, self._channels = key, file, file.remote, channels
        self._most_bytes = images.most_bytes(most_texels)

    def fetch(self) -> Data:
        return self.file.read(self._most_bytes).data

    def decode(self, data: Data) -> Array:
        has_crc = isinstance(self.file, Member)
        return images.decode(data, self.file.name, self._channels, self.check, has_crc=has_crc)

    @abstractmethod
    def check(self, header: images.Header) -> None: ...


class Texels(Image):
    """An image with a texel for each splat."""

    def __init__(self, key: str, file: File, role: str, count: int, limits: Limits) -> None:
        channels = images.channels_of(role)
        super().__init__(key, file, images.most_texels(count), channels)
        self._role, self._limits = role, limits
        self._count, self.nbytes = count, channels * count

    def check(self, header: images.Header) -> None:
        images.check_splat_image(header, self.file.name, self._role, self._count, self._limits)

    def decode(self, data: Data) -> Array:
        return super().decode(data)[: self._count]


class Centroids(Image):
    """The palette's codes, (entries, K, 3)."""

    def __init__(self, key: str, file: File, part_tables: Tables, limits: Limits) -> None:
        coefficients = COEFFICIENTS[part_tables.sh_bands]
        super().__init__(key, file, limits.palette * coefficients, 3)
        self._tables, self._limits = part_tables, limits
        self.nbytes = 3 * coefficients * min(part_tables.palette_count, limits.palette)

    def check(self, header: images.Header) -> None:
        images.check_centroid_image(header, self.file.name, self._tables, self._limits)

    def decode(self, data: Data) -> Array:
        return palette.centroid_codes(super().decode(data), self._tables)


class Palette(Input):
    """The palette's values, from its codes."""

    def __init__(self, centroids: Input, part_tables: Tables, *, planar: bool) -> None:
        self.key = f"{'planar' if planar else 'float'}-{centroids.key}"
        self.nbytes, self.remote = 4 * centroids.nbytes, centroids.remote
        self.shared = centroids.shared
        self._centroids, self._tables, self._planar = centroids, part_tables, planar

    def fetch(self) -> Data:
        return self._centroids.fetch()

    def decode(self, data: Data) -> Array:
        codes = self._centroids.decode(data)
        return palette.palette_values(codes.swapaxes(1, 2) if self._planar else codes, self._tables)


class Positions(Input):
    nbytes = 3 * 4 * 2**16
    shared = True

    def __init__(self, position_range: Array) -> None:
        self.key = f"positions-{digest(position_range.tobytes())}"
        self._range = position_range

    def decode(self, data: Data) -> Array:
        return tables.positions(self._range)
