"""What the stages of a launch share, and what it gives back."""

from dataclasses import dataclass, replace
from typing import Any

from deepspeech_app.checkpoint.run_folder import RunFolder
from deepspeech_app.config.request import Request
from deepspeech_app.launch.command_line import CommandLine, spelled_out
from deepspeech_app.training.run import Run
from deepspeech_app.training.settling import StartingPoint


@dataclass(frozen=True)
class Launch:
    """A run that is built, with where it is kept and where it came from."""

    run: Run
    folder: RunFolder | None  # on rank 0
    address: str  # of that folder, on every rank
    origin: str | None  # the checkpoint that it starts from
    is_resume: bool  # that checkpoint is this run's own
    recipes: list[str]  # of all its launches
    command: CommandLine  # with what its earlier launches were given
    in_sweep: bool


@dataclass(frozen=True)
class Outcome:
    """How a launch ended."""

    address: str  # of the run's folder
    result: dict[str, Any]  # the contents of result.json
    metrics: dict[str, float]  # of the best model
    history: list[str]
    signal: int = 0  # that stopped it


def describe_launch(
    run: Run,
    folder: RunFolder | None,
    start: StartingPoint | None,
    request: Request,
    command: CommandLine,
    in_sweep: bool,
) -> Launch:
    """Keep the little of the request and the starting point that the later stages need."""
    if folder:  # it was opened by the command's settings, and a resumed run may keep others
        folder = replace(folder, config=run.config.checkpointing)
    recipes = set(request.recipes)
    if start and start.is_resume:
        recipes.update(start.contents["recipes"])
        if stored := start.contents.get("command"):
            command = command.after(stored)
        elif "data.train_manifest" not in request.chosen:  # format versions 1 and 2 stored none
            command = command.after(spelled_out(run.config).to_plain())
    return Launch(
        run=run,
        folder=folder,
        address=run.ranks.from_main(lambda: folder.store.address if folder else ""),
        origin=start.address if start else None,
        is_resume=start is not None and start.is_resume,
        recipes=sorted(recipes),
        command=command,
        in_sweep=in_sweep,
    )
