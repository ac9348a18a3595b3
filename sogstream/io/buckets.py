"""Object stores, with a class for each cloud whose fsspec filesystem needs help."""

from __future__ import annotations

import errno
import gzip
import io
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO
from urllib.parse import quote

from sogstream.errors import DestinationError, ExistsError, NotFoundError
from sogstream.io.background import sleep
from sogstream.io.connection import Connection, starts_past_the_end
from sogstream.io.copies import Copies, Version
from sogstream.io.filesystem import Data, Entry, Fetched, check_size
from sogstream.io.location import Location

_DENIED = (401, 403)


class Bucket(Connection):
    is_object_store = True


class MultipartBucket(Bucket):
    """A bucket that takes a file in parts, and shows nothing until the upload is committed."""

    def commit(self, upload: Any) -> None:
        upload.commit()

    def abort_abandoned_uploads(self, path: str) -> None:
        """Remove the parts that killed uploads of this file have left, if the bucket keeps any."""


class S3(MultipartBucket):
    """s3fs's `cat_file` hides the ETag and the Content-Encoding, so the GET is made here."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gunzipped = Copies()

    def _endpoint(self) -> str:
        return str(self.fs.s3.meta.endpoint_url)

    def read_whole(self, path: str, limit: int) -> Fetched:
        fetched, is_gzip = self._get(path, 0, limit + 1)  # a range saves asking for the size first
        check_size(self.name(path), fetched.size, limit)
        if not is_gzip:
            return fetched
        data = bytearray()
        with _gunzip(io.BytesIO(fetched.data)) as plain:
            while piece := plain.read(2**20):
                data += piece
                check_size(self.name(path), len(data), limit)
        return Fetched(data, len(data), fetched.stamp)

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        fetched = super().read_part(path, start, stop)
        return self._gunzipped.read(path, start, stop) if self._gunzipped.has(path) else fetched

    def read_range(self, path: str, start: int, stop: int) -> Data:
        return self.read_stamped(path, start, stop).data if start < stop else b""

    def read_stamped(self, path: str, start: int, stop: int) -> Fetched:
        if not self._gunzipped.has(path):
            fetched, is_gzip = self._get(path, start, stop)
            if not is_gzip:
                return fetched
            # A range of a gzip stream cannot be inflated, so the whole object is fetched.
            self._gunzipped.fill(path, lambda file: self._download_gunzipped(path, file))
        return self._gunzipped.read(path, start, stop)

    def _download_gunzipped(self, path: str, file: BinaryIO) -> Version:
        self.forget_listings()
        with self.fs.open(path) as stored, _gunzip(stored) as plain:
            shutil.copyfileobj(plain, file)
            return Entry.of(stored.details).stamp, None

    def _get(self, path: str, start: int, stop: int) -> tuple[Fetched, bool]:
        """A range of the stored bytes, and whether the object is labelled as gzip."""
        try:
            answer, data = self._request(path, f"bytes={start}-{stop - 1}")
        except OSError as error:
            if not starts_past_the_end(error):
                raise
            first, is_gzip = self._get(path, 0, 1) if start else (Fetched(b"", 0), False)
            return first._replace(data=b""), is_gzip
        if stated := answer.get("ContentRange"):
            size = int(stated.rpartition("/")[2])
        else:  # the service has sent the whole object
            size, data = len(data), data[start:stop]
        stamp = Entry.of({"type": "file", "size": size, "ETag": answer.get("ETag")}).stamp
        return Fetched(data, size, stamp), "gzip" in answer.get("ContentEncoding", "").lower()

    def _request(self, path: str, byte_range: str) -> tuple[Mapping[str, Any], bytes]:
        from fsspec.asyn import sync
        from s3fs import core  # type: ignore[import-untyped, unused-ignore]

        bucket, key, version = self.fs.split_path(path)
        request = {"Bucket": bucket, "Key": key, **core.version_id_kw(version), **self.fs.req_kw}
        attempts_left = self.fs.retries
        while True:
            answer = self.fs.call_s3("get_object", Range=byte_range, **request)
            try:
                return answer, sync(self.fs.loop, answer["Body"].read)
            except core.S3_RETRYABLE_ERRORS:  # `call_s3` does not retry a body that breaks off
                attempts_left -= 1
                if attempts_left < 1:
                    raise
            finally:
                self.fs.loop.call_soon_threadsafe(answer["Body"].close)

    def create(self, path: str, data: bytes) -> None:
        try:
            super().create(path, data)
        except OSError as error:
            self._check_without_condition(path, error)
            self.fs.pipe_file(path, data)

    def commit(self, upload: Any) -> None:
        try:
            upload.commit()
        except OSError as error:
            if "x" not in upload.mode:
                raise
            self._check_without_condition(upload.path, error)
            upload.mode = "wb"
            upload.commit()

    def _check_without_condition(self, path: str, error: OSError) -> None:
        """Some services, such as Backblaze B2, answer 501 to a write that asks for a free name.

        On those services, the only possible check is to look for the file just before writing.
        """
        if error.errno != errno.ENOSYS:
            raise error
        with suppress(FileNotFoundError):
            if self.info(path)["type"] == "file":
                raise FileExistsError("the file exists")

    def abort_abandoned_uploads(self, path: str) -> None:
        """S3 keeps, and bills, the parts of a killed upload, though no listing shows them."""
        bucket, key, _ = self.fs.split_path(path)
        listed = self.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
        for upload in listed.get("Uploads", ()):
            if upload["Key"] == key:
                self.fs.call_s3(
                    "abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"]
                )


def _gunzip(stored: Any) -> Any:
    """Inflate a file only if it really is gzip, because an upload may be labelled wrongly."""
    is_gzip = stored.read(2) == b"\x1f\x8b"
    stored.seek(0)
    return gzip.GzipFile(fileobj=stored) if is_gzip else stored


class Gcs(MultipartBucket):
    def is_denial(self, error: Exception) -> bool:
        is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
        return is_forbidden or getattr(error, "code", None) in _DENIED or super().is_denial(error)

    def check_is_writable(self, path: str) -> None:
        layout = {}
        with suppress(Exception):  # if the layout is hidden, gcsfs too takes it for regional
            bucket = path.partition("/")[0]
            layout = self.fs.call("GET", "b/{}/storageLayout", bucket, json_out=True)
        if layout.get("locationType") == "zone":
            raise DestinationError(
                f"{self.name(path)} cannot be written: a zonal bucket shows unfinished files and "
                "cannot copy; write to a regional bucket or a disk, and upload the result"
            )


class Azure(Bucket):
    _STALLED_COPY_SECONDS = 600

    def url(self, path: str) -> str:
        """Keep the account of a URL such as `abfss://container@account.dfs.core.windows.net`."""
        if match := re.match(r"(\w+://)[^/@:]+(@[^/:]+)", self._url):
            container, slash, rest = path.lstrip("/").partition("/")
            return f"{match[1]}{container}{match[2]}{slash}{rest}{self._chain}"
        return super().url(path)

    def _endpoint(self) -> str:
        return str(self.fs.service_client.url)

    def is_denial(self, error: Exception) -> bool:
        return getattr(error, "status_code", None) in _DENIED or super().is_denial(error)

    def copy(self, path: str, target: str) -> None:
        """Azure may only start a copy, and adlfs does not wait. Until then the target is empty."""
        from fsspec.asyn import sync

        super().copy(path, target)
        blob = self.fs.service_client.get_blob_client(*self.fs.split_path(target)[:2])
        progress, moved_at = None, time.monotonic()
        pause = 0.05
        while (state := sync(self.fs.loop, blob.get_blob_properties).copy).status == "pending":
            if state.progress != progress:
                progress, moved_at = state.progress, time.monotonic()
            if time.monotonic() - moved_at > self._STALLED_COPY_SECONDS:
                break
            pause = min(2 * pause, 5)
            sleep(pause)
        if state.status not in ("success", None):
            raise OSError(f"Azure's copy of {self.name(path)} did not finish ({state.status})")


class HuggingFace(Bucket):
    """The hub allows an anonymous user 500 calls to its API in five minutes.

    Downloads do not count as calls, so files are read over HTTP, without a listing or an `info`.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.fs.invalidate_cache()  # a repository that was missing before may exist by now

    def forget_listings(self) -> None:
        """`invalidate_cache` would also forget that the repository exists, and ask again."""
        self.fs.dircache.clear()

    def is_denial(self, error: Exception) -> bool:
        status = getattr(getattr(error, "response", None), "status_code", None)
        return status in _DENIED or super().is_denial(error)

    def check_can_replace(self, folder: str) -> None:
        raise ExistsError(
            f"{self.name(folder)} exists, and a folder on the hub is never replaced: that takes "
            "three commits a file, and the hub's rate limit could stop it with the old scene gone; "
            "write to a new name, or write to a disk and upload the result"
        )

    def stamps(self, folder: str, names: Iterable[str]) -> dict[str, str | None]:
        return {}

    def read_whole(self, path: str, limit: int) -> Fetched:
        return self._download(path, lambda file: file.read(limit))

    def read_part(self, path: str, start: int, stop: int | None) -> Fetched:
        return self._download(path, lambda file: file.filesystem.read_part(file.path, start, stop))

    read_stamped = read_part

    def read_range(self, path: str, start: int, stop: int) -> Data:
        return self.read_part(path, start, stop).data if start < stop else b""

    def _download(self, path: str, read: Callable[[Location], Fetched]) -> Fetched:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        from sogstream.io.http import http_location

        # The filesystem's own `url` would list the file's folder.
        found, endpoint = self.fs.resolve_path(path), self.fs.endpoint
        if hasattr(found, "bucket_id"):
            url = f"{endpoint}/buckets/{found.bucket_id}/resolve/{quote(found.path)}"
        else:
            url = hf_hub_url(
                found.repo_id,
                found.path_in_repo,
                repo_type=found.repo_type,
                revision=found.revision,
                endpoint=endpoint,
            )
        file = http_location(url, {"headers": build_hf_headers(token=self.fs.token)})
        try:
            return read(file)._replace(url=None)
        except NotFoundError:
            self.entry(path)  # raises a FolderError if the path is a folder
            raise
