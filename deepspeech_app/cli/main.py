"""The program's entry: picks the command, and turns errors into messages and exit codes."""

import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from deepspeech_app.errors import SettingError, UserError, nearest
from deepspeech_app.training import signals
from deepspeech_app.version import __version__

log = logging.getLogger(__name__)

_EXIT_SECONDS = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that `arguments` name; by default, those of the process."""
    signals.listen()  # before the slow imports
    from deepspeech_app.terminal import configure_logging

    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except signals.Preempted as stop:
        _exit(128 + stop.number)
    except signals.JobPreemptedError as stop:
        sys.exit(128 + (signals.received() or stop.args[0]))
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        log.error("%s", error)
        _exit(2 if isinstance(error, SettingError) else 1)
    except Exception:
        if signals.received():  # the signal killed a launcher's worker before it was listening
            sys.exit(128 + signals.received())
        raise


def _exit(code: int) -> NoReturn:
    """Python waits for the loader's threads, and one may hang on a dead disk or bucket."""
    if any(thread.name.startswith(("loader", "fetcher")) for thread in threading.enumerate()):
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [code])
        timer.daemon = True
        timer.start()
    sys.exit(code)


def _dispatch(arguments: list[str]) -> None:
    from deepspeech_app.cli.parsing.commands import COMMANDS
    from deepspeech_app.cli.parsing.help import command_help, program_help

    if not arguments or arguments[0] in ("-h", "--help"):
        print(program_help())
        return
    name, *rest = arguments
    if "--version" in arguments:
        print(__version__)
        return
    if name not in COMMANDS:
        raise SettingError(f"There is no command {name}. Did you mean {nearest(name, COMMANDS)}?")
    if {"-h", "--help"} & set(rest):
        print(command_help(COMMANDS[name]))
        return
    from deepspeech_app.cli.parsing.hydra_app import run_with_hydra

    run_with_hydra(COMMANDS[name], rest)
