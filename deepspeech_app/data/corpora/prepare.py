"""From a corpus in its own layout to train, val and test manifests."""

from collections.abc import Iterator
from pathlib import Path

from deepspeech_app.audio.decode import audio_seconds
from deepspeech_app.config.commands import PrepareConfig
from deepspeech_app.data.corpora import an4
from deepspeech_app.data.corpora.fetch import download, unpack
from deepspeech_app.data.corpora.recording import Recording
from deepspeech_app.data.keys import Stream, generator
from deepspeech_app.data.manifest import write_manifest
from deepspeech_app.errors import UserError


def prepare(config: PrepareConfig) -> Iterator[str]:
    """Write the manifests, and say what each holds. The audio stays where it is."""
    target = Path(config.target)
    source = Path(config.source) if config.source else download(an4.URL, target)
    if not source.exists():
        raise UserError(f"source: {source} does not exist.")
    splits = an4.read_an4(unpack(source, target) if source.is_file() else source)
    splits["train"], splits["val"] = hold_out_speakers(
        splits["train"], config.val_share, config.seed
    )
    for name in ("train", "val", "test"):
        recordings, path = splits[name], target / f"{name}.jsonl"
        seconds = [audio_seconds(str(recording.path)) for recording in recordings]
        write_manifest(
            path, (_entry(*pair, target) for pair in zip(recordings, seconds, strict=True))
        )
        speakers = len({recording.speaker for recording in recordings})
        yield f"{path}: {len(seconds)} utterances, {speakers} speakers, {sum(seconds) / 60:.1f} min"


def hold_out_speakers(
    recordings: list[Recording], share: float, seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Those kept, and those of the speakers held out."""
    speakers = sorted({recording.speaker for recording in recordings})
    order = generator(seed, Stream.HOLD_OUT).permutation(len(speakers))
    held = {speakers[index] for index in order[: max(1, round(len(speakers) * share))]}
    return (
        [recording for recording in recordings if recording.speaker not in held],
        [recording for recording in recordings if recording.speaker in held],
    )


def _entry(recording: Recording, seconds: float, target: Path) -> dict[str, object]:
    path, folder = recording.path.absolute(), target.absolute()
    # Relative where the audio lies inside the target, so that the folder can be moved whole.
    return {
        "audio_filepath": str(path.relative_to(folder) if path.is_relative_to(folder) else path),
        "text": recording.text,
        "duration": round(seconds, 3),
        "speaker": recording.speaker,
    }
