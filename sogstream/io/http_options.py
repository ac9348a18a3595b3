"""`storage_options` for HTTP: those of fsspec's filesystem, and `retries`."""

import base64
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from sogstream.errors import OptionError

RETRIES = 4
STALL_SECONDS = 20.0

_CREDENTIALS = ("headers", "auth", "cookies", "params")
_CONNECTION = ("ssl", "proxy", "proxy_auth", "proxy_headers", "server_hostname")
_KNOWN = (*_CREDENTIALS, *_CONNECTION, "client_kwargs", "get_client", "retries", "timeout")


class HttpOptions:
    def __init__(self, options: Mapping[str, Any]) -> None:
        for key in options:  # other keys may be meant for another filesystem in a list of sources
            if key not in _KNOWN and (near := get_close_matches(str(key), _KNOWN, 1, 0.85)):
                raise OptionError(f"storage_options: {key!r} is unknown; did you mean {near[0]!r}?")
        self.given = dict(options)
        session = _mapping(options, "client_kwargs")
        # On the session they would go to every host; per request they stay with the first.
        hoisted = {key: session.pop(key) for key in _CREDENTIALS if key in session}
        direct = {key: options[key] for key in _CREDENTIALS if key in options}
        headers = _mapping(hoisted, "headers") | _mapping(direct, "headers")
        self._credentials = {**hoisted, **direct, "headers": headers}
        login = self._credentials.get("auth")
        _expect(
            not login or (isinstance(login, list | tuple) and len(login) > 1),
            "auth",
            "a pair, (user, password)",
        )
        self.retries = options.get("retries", RETRIES)
        _expect(
            isinstance(self.retries, int) and self.retries >= 0,
            "retries",
            "a whole number, 0 or more",
        )
        timeout = options.get("timeout", session.pop("timeout", STALL_SECONDS))
        if not isinstance(timeout, aiohttp.ClientTimeout):  # no total: a slow download is fine
            _expect(isinstance(timeout, int | float | None), "timeout", "a number of seconds")
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=timeout, sock_read=timeout)
        self._timeout = timeout
        self.filesystem = {"client_kwargs": session}
        if "get_client" in options:
            self.filesystem["get_client"] = options["get_client"]

    def connection(self, url: URL) -> dict[str, Any]:
        """The arguments of a request to any host."""
        given = {key: self.given[key] for key in _CONNECTION if key in self.given}
        # aiohttp's `trust_env` would also read ~/.netrc, and then refuse an Authorization header.
        if not {"trust_env", "proxy"} & set(self.filesystem["client_kwargs"]):
            proxy = getproxies().get(url.scheme)
            if proxy and not proxy_bypass(f"{url.host}:{url.port}"):
                given.setdefault("proxy", proxy if "://" in proxy else f"http://{proxy}")
        return {**given, "timeout": self._timeout}

    def credentials(self, url: URL, *, redirected: bool) -> dict[str, Any]:
        """The further arguments of a request to the host that the user named."""
        request = {**self._credentials, "headers": dict(self._credentials["headers"])}
        if redirected:  # it brings its own query
            request.pop("params", None)
        login = request.pop("auth", None) or (url.user or "", url.password or "")
        if login[0] or login[1]:
            request["headers"]["Authorization"] = _basic(login[0], login[1])
        return request

    def proxy_login(self, url: URL) -> dict[str, str]:
        """Older aiohttp forgets this header when it reuses a connection. A tunnel needs none."""
        proxy = URL(self.connection(url).get("proxy") or "")
        if url.scheme != "http" or not proxy.user:
            return {}
        return {"Proxy-Authorization": _basic(proxy.user, proxy.password or "")}


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _mapping(options: Mapping[str, Any], key: str) -> dict[str, Any]:
    try:
        return dict(options.get(key) or {})
    except (TypeError, ValueError):
        raise OptionError(f"storage_options: expected `{key}` to map names to values") from None


def _expect(condition: bool, key: str, what: str) -> None:
    if not condition:
        raise OptionError(f"storage_options: expected `{key}` to be {what}")
