"""The `fedscan` command: one thin command for each verb of `fedscan.api`."""

import signal
import sys

from fedscan.cli.commands import app
from fedscan.errors import FedscanError


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        app()
    except FedscanError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:  # No permission, a full disk, a folder where a file was due.
        file = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {file}{error.strerror or error}. Put that right, and try again.")
