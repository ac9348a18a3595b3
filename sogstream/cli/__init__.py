"""The `sogstream` command."""

import io
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import click

from sogstream.cli.commands import main
from sogstream.errors import SogError
from sogstream.io.copies import delete_temporary_files
from sogstream.redaction import describe, harmless_part
from sogstream.text import printable


def run() -> None:
    """The entry point. A failure is one line and status 1; a mistake in usage has status 2."""
    # click's own handling would wait for stalled downloads before the process could end.
    received = [signal.SIGINT]

    def interrupt(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)  # so that SIGTERM cleans up as Ctrl-C does
    _wake_main_thread_after_signals()
    try:
        status = main(prog_name="sogstream", standalone_mode=False)
    except click.ClickException as error:
        click.echo(_usage_error_without_secrets(error), err=True, nl=False)
        status = error.exit_code
    except SogError as error:
        click.echo(f"Error: {error.message.for_the_shell}", err=True)
        status = 1
    except (OSError, MemoryError) as error:  # such as standard output on a full disk
        click.echo(f"Error: {printable(describe(error, {}))}", err=True)
        status = 1
    except click.Abort:
        resumes = "convert" in sys.argv[1:2]
        click.echo("Interrupted." + " The same command finishes the work." * resumes, err=True)
        status = 128 + received[-1]
    delete_temporary_files()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status or 0)


def _wake_main_thread_after_signals() -> None:
    """dask waits for tasks without a timeout, and misses a signal that lands on another thread."""
    if sys.platform == "win32":  # there dask polls
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGURG, lambda *_: None)
    main_thread = threading.get_ident()

    def wake() -> None:
        while True:
            if os.read(reader, 1)[0] != signal.SIGURG:
                time.sleep(0.2)  # in case the main thread was only about to wait
                signal.pthread_kill(main_thread, signal.SIGURG)

    threading.Thread(target=wake, name="sogstream-signals", daemon=True).start()


def _usage_error_without_secrets(error: click.ClickException) -> str:
    """click's message repeats unexpected arguments, which may be URLs or credentials."""
    error.show(shown := io.StringIO())
    text = shown.getvalue()
    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        safe = printable(harmless_part(argument))
        text = text.replace(repr(argument), repr(safe)).replace(argument, safe)
    return text
