"""The `fedscan` command: one thin command for each verb of `fedscan.api`."""

import atexit
import gc
import os
import signal
import sys

from fedscan.cli.commands import app
from fedscan.errors import FedscanError


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    gc.set_threshold(50_000)  # Importing PyTorch makes a million lasting objects, and sweeping them takes a second.
    atexit.register(_close_standard_error)
    try:
        app()
    except FedscanError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:  # No permission, a full disk, a folder where a file was due.
        file = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {file}{error.strerror or error}. Put that right, and try again.")
    finally:
        gc.freeze()  # Nor need they be swept on the way out.


def _close_standard_error() -> None:
    """Once Python has ended, Triton would list the objects that were never swept as leaks."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
