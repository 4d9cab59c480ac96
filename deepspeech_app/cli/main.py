"""The program's entry: picks the command, and turns errors into messages and exit codes."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from deepspeech_app.errors import SettingError, UserError, nearest
from deepspeech_app.training.launch import signals

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> None:
    signals.listen()  # before the slow imports
    from deepspeech_app.tracking.terminal import configure_logging

    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except signals.Preempted as stop:
        sys.exit(128 + stop.number)
    except signals.JobPreemptedError as stop:
        sys.exit(128 + (signals.received() or stop.args[0]))
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, SettingError) else 1)
    except Exception:
        if signals.received():  # the signal killed a launcher's worker before it was listening
            sys.exit(128 + signals.received())
        raise


def _dispatch(arguments: list[str]) -> None:
    from importlib import metadata

    from deepspeech_app.cli.parsing.commands import COMMANDS, command_help, program_help

    if not arguments or arguments[0] in ("-h", "--help"):
        print(program_help())
        return
    name, *rest = arguments
    if name == "--version":
        print(metadata.version("deepspeech-app"))
        return
    if name not in COMMANDS:
        raise SettingError(f"There is no command {name}. Did you mean {nearest(name, COMMANDS)}?")
    if {"-h", "--help"} & set(rest):
        print(command_help(COMMANDS[name]))
        return
    from deepspeech_app.cli.parsing.hydra_app import run_with_hydra

    run_with_hydra(COMMANDS[name], rest)
