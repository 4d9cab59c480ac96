"""The models and the speech on which a GPU is measured. Nothing is downloaded."""

import json
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import torch

from benchmarks.measure import compose
from benchmarks.stock import StockEncoder, StockNetwork, StockTrainer
from deepspeech_app.corpora import DEMO
from deepspeech_app.data.loader import Step
from deepspeech_app.models.pretrained import hub
from deepspeech_app.models.pretrained.network import Pretrained
from deepspeech_app.training.build import build_run
from deepspeech_app.training.ranks import Ranks
from deepspeech_app.training.run import Run

RATE = 16_000
# facebook/w2v-bert-2.0 has transformers' default settings, but for its masking.
W2V_BERT = {"apply_spec_augment": False}
NARROW = {"hidden_size": 32, "output_hidden_size": 32, "intermediate_size": 32}  # for an encoder
AS_RECORDED = [  # so that no clip changes its length
    "data.augmentation.pad_prob=0",
    "data.augmentation.join_prob=0",
    "data.augmentation.speed_volume_perturb=false",
]


def write_corpus(folder: Path, clips: int, shortest: float, longest: float) -> str:
    """Join the bundled synthetic clips into longer ones. Gives the manifest's path."""
    rows = [json.loads(line) for line in (DEMO / "train.jsonl").read_text().splitlines()]
    rng = np.random.default_rng(0)
    manifest = folder / "speech.jsonl"
    with manifest.open("w") as file:
        for number, seconds in enumerate(np.linspace(shortest, longest, clips)):
            samples = np.zeros(int(seconds * RATE))
            filled = 0
            texts = []
            for row in rng.permutation(rows):
                part, _ = soundfile.read(DEMO / row["audio_filepath"])
                if filled + len(part) > len(samples):
                    break
                samples[filled : filled + len(part)] = part
                filled += len(part)
                texts.append(row["text"])
            soundfile.write(folder / f"{number}.wav", samples, RATE)
            print(json.dumps({"file": f"{number}.wav", "text": " ".join(texts)}), file=file)
    return str(manifest)


def write_encoder(folder: Path, **sizes: int) -> str:
    """Save a w2v-BERT 2.0 with random weights, by default in its published size."""
    library = hub.transformers()
    torch.manual_seed(0)
    model = library.Wav2Vec2BertModel(library.Wav2Vec2BertConfig(**W2V_BERT | sizes))
    model.save_pretrained(folder)
    return str(folder)


def model_keys(name: str, encoder: str | None = None) -> list[str]:
    """The settings of the default network, the classic one, or a trained or frozen encoder."""
    pretrained = ["+experiment=few_hours", f"model.encoder={encoder}", "training.build_lm=false"]
    return {
        "default": [],
        "classic": ["+experiment=classic", "data.sortagrad=false"],
        "trained": [*pretrained, "model.freeze_encoder=false", "model.head=linear"],
        "frozen": [*pretrained, "model.freeze_encoder=true", "model.encoder_layers=[2]"],
    }[name]


def build(manifest: str, device: torch.device, *keys: str) -> Run:
    """A run that is ready for its first step."""
    data = [f"data.train_manifest={manifest}", "data.validate_on_train=true"]
    return build_run(compose(*data, *keys), None, Ranks(device), {})


def first_steps(run: Run, count: int) -> list[Step]:
    with closing(run.loader.steps(run.state.position)) as steps:
        return list(islice(steps, count))


def stock_model(run: Run, packed: bool = True) -> StockNetwork | StockEncoder:
    """The run's model from stock parts, with new weights."""
    model = run.state.model
    if isinstance(model, Pretrained):
        return StockEncoder(model)
    return StockNetwork(model.config, model.spect, len(run.data.alphabet), packed)


def stock_trainer(run: Run, packed: bool = True) -> StockTrainer:
    return StockTrainer(stock_model(run, packed), run.config, run.ranks.device)
