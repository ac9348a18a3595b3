"""The `sogstream` command."""

import os
import signal
import sys

import click

from sogstream.cli.commands import main
from sogstream.errors import SogError
from sogstream.sources.copies import delete_temporary_files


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
    except click.Abort:
        click.echo("Interrupted. The same command goes on from here.", err=True)
        status = 128 + signal.SIGINT
    delete_temporary_files()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status or 0)
