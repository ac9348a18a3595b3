"""Short names for contents, on which dask keys, resuming and skipping rest."""

import hashlib


def fingerprint(*values: object) -> str:
    """A name for these values that is the same in every process."""
    hasher = hashlib.sha256()
    for value in values:
        data = value if isinstance(value, bytes) else ascii(value).encode()
        hasher.update(b"%d:" % len(data))
        hasher.update(data)
    return hasher.hexdigest()[:32]
