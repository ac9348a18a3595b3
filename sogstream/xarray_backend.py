"""`xarray.open_dataset("scan.sog")`. Xarray imports this to list its engines, so it stays light."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint

if TYPE_CHECKING:
    from sogstream.io.locating import StorageOptions
    from sogstream.limits import Limits

_SCENE_NAME = re.compile(
    r"(\.(s?sog|lcc2|spz|glb|gltf|(ply|splat)(\.gz)?)|(^|[/\\])(lod-)?meta\.json)$", re.IGNORECASE
)


class SogBackend(BackendEntrypoint):
    """Opens whatever `sogstream.open` does."""

    description = "Open Gaussian-splat scenes lazily: SOG, PLY, SPZ, .splat and glTF"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        lod: int | str = 0,
        storage_options: StorageOptions = None,
        limits: Limits | None = None,
    ) -> Dataset:
        from sogstream.api.opening import open_view
        from sogstream.interop.dataset import backend_dataset
        from sogstream.io.locating import locate
        from sogstream.limits import Limits

        limits = limits or Limits()
        view = open_view(locate(filename_or_obj, storage_options, limits), lod, None, limits)
        dataset = backend_dataset(view).drop_vars(drop_variables or [], errors="ignore")
        used = {name for variable in dataset.data_vars.values() for name in variable.dims}
        return dataset.drop_vars(set(dataset.coords) - used)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        name = os.fsdecode(filename_or_obj)
        if "://" in name:
            return bool(_SCENE_NAME.search(name.partition("?")[0]))
        folder = os.path.expanduser(name)
        return bool(_SCENE_NAME.search(name)) or any(
            os.path.isfile(os.path.join(folder, own)) for own in ("meta.json", "lod-meta.json")
        )
