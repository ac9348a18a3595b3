"""Keeping tokens and passwords out of names and messages."""

import re
from collections.abc import Iterator, Mapping

# In Azure's `abfss://container@account`, what is before the `@` is no login.
_CONTAINER = r"(?:(?<=\babfss://)|(?<=\babfs://)|(?<=\baz://))[a-z0-9$-]+@[\w.-]+(?![^/\s:])"
# A colon that starts neither a port nor a chain starts a password, which may hold anything.
_USER = re.compile(
    rf"(?<=://)(?!{_CONTAINER})(?:[^/?#\s]*|[^/?#\s:\[]*:(?!:|\d+(?![^/?#\s:])).*?)@"
)
# Outside HTTP a question mark may be a glob's, so only `?name=` starts a query there.
_QUERY = re.compile(r"(https?://[^?#\s]*)[?#]\S*|\?[\w.-]+=\S*", re.IGNORECASE)
_MISPLACED = re.compile(r"[^/\\:]+:[^/\\]*@|(?<=\w)\?(?:[\w.-]+=.*|[^/.]{2,}$)")
_PUBLIC_OPTIONS = {"endpoint_url", "region_name", "host", "cache_storage"}


def without_secrets(text: str, options: Mapping[str, object] | None = None) -> str:
    """The text without the credentials and queries of its URLs, or any of the options' values."""
    for secret in sorted(_strings(options), key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.-]){re.escape(secret)}(?![\w-])", "***", text)
    return _QUERY.sub(r"\1", without_login(text))


def without_misplaced_secrets(path: str) -> str:
    """Remove secrets from a local path too, because it may be a URL that has lost its scheme."""
    return _MISPLACED.sub("", without_secrets(path))


def harmless_part(text: str) -> str:
    """Cut what may be a mistyped URL or JSON to the text after any login and before any query."""
    start, stop = text.rfind("@") + 1, len(re.split(r"[?#{]", text)[0])
    before = "..." if start > 0 else ""
    after = "..." if stop < len(text) else ""
    return before + text[start:stop] + after


def without_login(text: str) -> str:
    return _USER.sub("", text)


def describe(error: BaseException, options: Mapping[str, object]) -> str:
    """What another library's error says, less any secret."""
    return without_secrets(str(error) or type(error).__name__, options)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, Mapping):
        yield from _strings([item for key, item in value.items() if key not in _PUBLIC_OPTIONS])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
