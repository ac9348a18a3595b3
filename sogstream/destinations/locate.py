"""What a user passed as a store's destination, as a folder."""

from sogstream.destinations.folders import Folder, StoreDestination
from sogstream.destinations.local import LocalFolder
from sogstream.errors import DestinationError
from sogstream.sources.locate import StorageOptions, local_path


def locate_folder(destination: StoreDestination, storage_options: StorageOptions) -> Folder:
    if getattr(destination, "read_only", False):
        raise DestinationError(f"the {type(destination).__name__} is read-only")
    if (path := local_path(destination)) is not None:
        return LocalFolder(path)
    if isinstance(destination, str):
        from sogstream.destinations.filesystem import FsspecFolder, connect_to_write

        return FsspecFolder(*connect_to_write(destination, storage_options or {}))
    from zarr.abc.store import Store

    from sogstream.destinations.zarr_store import ZarrFolder, path_on_disk

    if not isinstance(destination, Store):
        raise TypeError(f"expected a path, a URL or a Zarr store, not {type(destination).__name__}")
    path = path_on_disk(destination)
    return ZarrFolder(destination) if path is None else LocalFolder(path)
