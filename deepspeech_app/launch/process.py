"""The settings of the whole process that a launch needs: threads, storage and ranks."""

from deepspeech_app.config.train import TrainConfig
from deepspeech_app.models.processor import tune_cpu
from deepspeech_app.storage import files, store
from deepspeech_app.training.environment import choose_threads
from deepspeech_app.training.ranks import Ranks, join_ranks
from deepspeech_app.training.settling import StartingPoint

# A read gives up soon, so that the wait for data can name the file and keep its own time.
_READ_DEADLINE_SECONDS = 2


def set_up(config: TrainConfig) -> Ranks:
    """Prepare for the command's settings, and join the other ranks."""
    tune_cpu(None)
    choose_threads(config.training.threads, {})
    _configure_storage(config)
    ranks = join_ranks(config.training)
    ranks.stop_if_signalled()  # a signal may have come at the end of a sweep's previous job
    return ranks


def adapt_to(
    config: TrainConfig, asked: TrainConfig, start: StartingPoint | None, ranks: Ranks
) -> Ranks:
    """Take over what a resumed run kept, and the command left out: its threads and its device."""
    ranks.stop_if_signalled()  # reading the checkpoint may have taken a while
    if not (start and start.is_resume):
        return ranks
    choose_threads(config.training.threads, start.contents["results"].get("environment", {}))
    _configure_storage(config)
    if config.training.wanted_device is asked.training.wanted_device:
        return ranks
    return join_ranks(config.training)


def _configure_storage(config: TrainConfig) -> None:
    store.DEFAULT_OPTIONS.clear()
    if bucket := config.checkpointing.bucket:
        store.DEFAULT_OPTIONS[bucket.address.partition(":")[0]] = bucket.options
    deadline = {} if config.data.skip_unreadable else {"deadline": _READ_DEADLINE_SECONDS}
    files.configure(config.data.cache_dir, config.data.cache_gb, **deadline)
