"""A name to bytes and back, on fsspec. Knows nothing of SOG.

Opening takes these requests, over HTTP and on S3:

- A bundle: 1 and 2, and one more for a `meta.json` that is not last. One or two more if that file,
  the ZIP's directory or its comment does not fit in the last 24 KB.
- A `meta.json`: 1 and 3, one of them a listing. A folder: 3 side by side, after one more without
  its final `/`, and 7. A store named `.zarr`: 1.
- Version 1, or a scene without `shN.bands` and `shN.count`, also needs the centroid image's header.
  `validate` fetches about 30 KB.

A server may refuse HEAD, send no `Content-Length`, cap a range or redirect up to 10 times. If it
refuses ranges from the end, as Azure Blob does, the size is asked for first, and a bundle under 1
MB may be taken whole. It may compress with gzip, Brotli or, from aiohttp 3.13, zstd, and an S3
object may have `Content-Encoding: gzip`; such a bundle is downloaded whole. `hf://` is read as HTTP
is, and each file counts against the hub's limit on downloads.

If a JSON's URL redirects, its images are looked for beside where it leads. They are looked for
beside the given URL if the first is not there, or if the redirect is to the same file name with a
query, which is taken as signed for that file alone. A cache keeps the files of different servers,
accounts and queries apart, and an FTP or SFTP connection that has hung up is made again.
"""
