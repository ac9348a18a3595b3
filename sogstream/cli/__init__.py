"""The `sogstream` command."""

import os
import signal
import sys
from contextlib import suppress

import click

from sogstream.cli.commands import main
from sogstream.errors import SogError
from sogstream.redaction import describe
from sogstream.sources.copies import delete_temporary_files
from sogstream.text import printable


def run() -> None:
    """The entry point. A failure is one line and status 1; a mistake in usage has status 2."""
    # click's own handling would wait for stalled downloads before the process could end.
    try:
        status = main(prog_name="sogstream", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except SogError as error:
        click.echo(f"Error: {error}", err=True)
        status = 1
    except (OSError, MemoryError) as error:  # such as standard output on a full disk
        click.echo(f"Error: {printable(describe(error, {}))}", err=True)
        status = 1
    except click.Abort:
        resumes = "convert" in sys.argv[1:2]
        click.echo("Interrupted." + " The same command finishes the work." * resumes, err=True)
        status = 128 + signal.SIGINT
    delete_temporary_files()
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(status or 0)
