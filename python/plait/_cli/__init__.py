"""The `plait` command."""

import os
import signal
import sys
from collections.abc import Sequence

from plait._cli.arguments import make_parser
from plait._cli.terminal import note
from plait._errors import CopyError, Error


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would complain when it flushed at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except CopyError as error:
        note(*f"error: {error}".split("\n  "))
        return 1
    except (Error, OSError, MemoryError) as error:
        note(f"error: {str(error) or 'out of memory'}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
