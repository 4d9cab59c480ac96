"""The program's entry: picks the command, and turns errors into messages and exit codes."""

import difflib
import io
import logging
import os
import sys
from collections.abc import Sequence

from deepspeech_app.errors import SettingError, UserError
from deepspeech_app.training import preemption

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> None:
    preemption.listen()  # before the slow imports
    from deepspeech_app.tracking.terminal import show_log

    show_log()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    try:
        _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except preemption.Preempted as stop:
        sys.exit(128 + stop.number)
    except preemption.JobPreemptedError as stop:
        sys.exit(128 + (preemption.received() or stop.args[0]))
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        log.error("%s", error)
        sys.exit(2 if isinstance(error, SettingError) else 1)
    except Exception:
        if preemption.received():  # it reached a launcher's worker that was not yet listening
            sys.exit(128 + preemption.received())
        raise


def _dispatch(arguments: list[str]) -> None:
    from importlib import metadata

    from deepspeech_app.cli.commands import COMMANDS
    from deepspeech_app.cli.help import command_help, program_help

    if not arguments or arguments[0] in ("-h", "--help"):
        print(program_help())
        return
    name, *rest = arguments
    if name == "--version":
        print(metadata.version("deepspeech-app"))
        return
    if name not in COMMANDS:
        nearest = difflib.get_close_matches(name, COMMANDS, 1, 0)[0]
        raise SettingError(f"There is no command {name}. Did you mean {nearest}?")
    if {"-h", "--help"} & set(rest):
        print(command_help(COMMANDS[name]))
        return
    from deepspeech_app.cli.hydra_app import run_with_hydra

    run_with_hydra(COMMANDS[name], rest)
