"""Ways for the test server to go wrong, to queue with `Server.script`.

A fault is a callable `(handler, response)` that answers in place of `handler.send(response)`.
"""

import socket
import struct

from tests.support.responses import Response


def status(code, *, retry_after=None):
    """Answer with this status and no body."""
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return lambda handler, _: handler.send(Response(code, headers))


def reset(*, after=None):
    """Reset the connection: at once, or `after` that many bytes of the body."""

    def fault(handler, response):
        _send_start(handler, response, after)
        # Closing with a linger time of zero sends RST, not FIN.
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        handler.rfile.close()
        handler.connection.close()

    return fault


def stall(seconds=60, *, after=None):
    """Fall silent, at once or `after` that many bytes of the body, and then hang up."""

    def fault(handler, response):
        _send_start(handler, response, after)
        handler.pause(seconds)

    return fault


def short_body(fraction=0.5):
    """Promise the whole body, send this much of it and hang up."""
    return lambda handler, response: _send_start(
        handler, response, int(len(response.body) * fraction)
    )


def trickle(seconds, *, pieces=10):
    """Send the whole body, in pieces spread over this long."""

    def fault(handler, response):
        handler.send_head(response)
        size = len(response.body)
        for piece in range(pieces):
            handler.pause(seconds / pieces)
            handler.send_body(response.body[size * piece // pieces : size * (piece + 1) // pieces])
        handler.end_body()

    return fault


def _send_start(handler, response, size):
    if size is not None:
        handler.send_head(response)
        handler.send_body(response.body[:size])
    handler.close_connection = True
