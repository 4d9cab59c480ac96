"""Each form of export, from the command to the code in its card."""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch
import transformers

import deepspeech_app
from deepspeech_app.checkpoint.contents import describe_model
from deepspeech_app.checkpoint.format import write_checkpoint
from deepspeech_app.config.model import Head, PretrainedConfig, SpectConfig
from deepspeech_app.config.text import TextConfig, Tokens
from deepspeech_app.export.measuring import speech_to_check
from deepspeech_app.models.registry import build_model
from deepspeech_app.text.alphabet import Alphabet
from tests.support import runs
from tests.support.encoders import save_encoder
from tests.support.processes import run

WITH_LM = "training.build_lm=true", "training.epochs=40", "model.hidden_size=48"
# The card's code must run where these are not installed.
OURS = ["deepspeech_app", "torch"]


@pytest.fixture
def trained(uninterrupted, corpus):
    """A run that has learned enough for its language model to help."""
    shutil.copy(corpus / "val0.wav", "clip.wav")
    return Path(shutil.copytree(uninterrupted(*WITH_LM), "mine"))


def export(model, *words, code=0):
    return run("export", f"model.model_path={model}", *words, code=code)


def run_card(card, hidden):
    [code] = re.findall(r"```python\n(.*?)```", Path(card).read_text(), re.DOTALL)
    code = f"import sys; sys.modules |= dict.fromkeys({hidden})\n{code}"
    folder = Path(card).absolute().parent
    if not (folder / "clip.wav").exists():
        shutil.copy("clip.wav", folder)
    return subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True).strip()


def greedy_text(model):
    return deepspeech_app.load(model, decoder_type="greedy").transcribe("clip.wav").text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "card", "hidden"),
    [
        ("output=a.onnx", "a.onnx.md", OURS),
        ("output=out format=sherpa lm.decoder_type=greedy", "out/README.md", OURS),
        ("output=a.pth format=checkpoint lm.decoder_type=greedy", "a.pth.md", []),
    ],
)
def test_the_cards_code_gives_our_text(trained, words, card, hidden):
    export(trained, *words.split())
    assert run_card(card, hidden) == greedy_text(trained) != ""


def test_the_card_of_a_stream_runs_too(uninterrupted, corpus):
    shutil.copy(corpus / "val0.wav", "clip.wav")
    model = uninterrupted(
        "model=unidirectional", "training.max_steps=1", "optim.learning_rate=1e-6"
    )
    export(model, "output=a.onnx", "streaming=true")
    assert run_card("a.onnx.md", OURS) == greedy_text(model) != ""


@pytest.mark.slow
def test_sherpa_gets_the_language_model_and_the_card_tells_no_secret(trained, corpus):
    manifest = corpus / "val.jsonl"
    words = "format=sherpa", "output=out", "int8=true", 'language="A|<b>"', f"manifest={manifest}"
    said = export(trained.absolute(), *words).out
    assert "checked in sherpa-onnx" in said
    assert re.findall(r"^(.*): wer", said, re.M) == ["fp32", "int8", "int8 with its language model"]
    assert Path("out/lm.arpa").read_text() == runs.best(trained)["language_model"]["arpa"]
    assert run_card("out/README.md", OURS)

    card = Path("out/README.md").read_text()
    assert "# A speech recogniser for A\\|\\<b\\>" in card
    assert re.search(r"Trained on \| 0\.\d minutes, by \d+ speakers?", card)
    assert "voices, which chose the model" in card
    assert "graph.fst" in card
    assert re.search(r"test clips, by \d+ \w+ voices? \| int8, greedy", card)
    assert "may list every word" in card
    said = run("transcribe", "model.model_path=out", "audio_path=clip.wav", code=1).err
    assert "out is for sherpa-onnx" in said
    rows = runs.read_lines(corpus / "train.jsonl")
    secrets = {str(corpus.parent), str(Path.cwd()), *(row["speaker"] for row in rows)}
    secrets |= {row["text"] for row in rows if " " in row["text"]}
    assert not [secret for secret in secrets if secret in card]

    export(trained, "format=sherpa", "output=out", "lm.decoder_type=greedy")
    assert not {"graph.fst", "lm.arpa"} & {path.name for path in Path("out").iterdir()}


@pytest.mark.slow
def test_the_full_language_model_goes_only_where_it_is_asked_for(trained):
    full = torch.load(trained / "deepspeech_private.pt")["language_model"]["arpa"]
    export(trained, "output=a.onnx")
    assert len(Path("a.onnx.arpa").read_text()) < len(full)
    export(trained / "deepspeech_final.pth", "output=a.onnx", "full_lm=true")
    assert Path("a.onnx.arpa").read_text() == full
    assert "can be read back" in Path("a.onnx.md").read_text()
    (trained / "deepspeech_private.pt").unlink()
    assert (
        "has no full language model" in export(trained, "output=a.onnx", "full_lm=true", code=2).err
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_full", [True, False])
def test_a_second_export_knows_whether_the_first_was_fit_to_share(trained, is_full):
    export(trained, "format=checkpoint", "output=first.pth", f"full_lm={is_full}")
    said = export("first.pth", "format=sherpa", "output=out").err
    assert ("is left out" in said) == is_full
    assert Path("out/lm.arpa").exists() == Path("out/graph.fst").exists() == (not is_full)
    export("first.pth", "format=checkpoint", "output=second.pth", f"full_lm={is_full}")
    assert ("can be read back" in Path("second.pth.md").read_text()) == is_full


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("format=checkpoint output=a.onnx", "must end in .pth"),
        ("format=sherpa output=a.pth", "Name a folder"),
        ("format=sherpa output=notes", "notes is not a folder"),
    ],
)
def test_an_output_of_the_wrong_kind_is_refused(words, advice):
    Path("notes").touch()
    assert advice in export("run", *words.split(), code=2).err


@pytest.mark.slow
def test_a_checkpoint_carries_another_language_model_with_tuned_weights(trained, corpus):
    run("build-lm", f"manifest={corpus}/val.jsonl", "output=lm.arpa.gz")
    done = export(trained, "format=checkpoint", "output=far/a.pth", "lm.lm_path=lm.arpa.gz")
    [keys] = re.findall(r"val\.jsonl, the language model takes .* with (.*)\.$", done.err, re.M)
    contents = torch.load("far/a.pth", weights_only=True)
    assert contents["language_model"]["arpa"].encode() == gzip.open("lm.arpa.gz").read()  # noqa: SIM115
    assert not {"heard", "settings", "optimizer"} & contents.keys()

    scoring = "evaluate", f"test_manifest={corpus}/val.jsonl"
    expected = run(*scoring, "model.model_path=mine", "lm.lm_path=lm.arpa.gz", *keys.split()).out
    shutil.rmtree(trained)
    Path("lm.arpa.gz").unlink()
    assert run(*scoring, "model.model_path=far/a.pth").out.splitlines()[0] in expected

    assert "can be read back" in Path("far/a.pth.md").read_text()
    export("far/a.pth", "output=b.onnx")
    assert not Path("b.onnx.arpa").exists()
    export("far/a.pth", "format=checkpoint", "output=b.pth", "lm.alpha=0.123", "full_lm=true")
    assert deepspeech_app.load("b.pth").decoder.config.alpha == 0.123


def test_a_shared_checkpoint_can_be_fine_tuned(uninterrupted, tiny):
    export(runs.checkpoints(uninterrupted())[-1], "format=checkpoint", "output=a.pth")
    run(
        *tiny, "checkpointing.continue_from=a.pth", "training.finetune=true", "training.max_steps=1"
    )
    assert runs.result("run")["status"] == "finished"


def test_a_readme_of_the_users_is_kept(uninterrupted):
    Path("README.md").write_text("Mine")
    assert "overwrite=true" in export(uninterrupted(), "format=sherpa", "output=.", code=2).err
    assert [path.name for path in Path().iterdir()] == ["README.md"]


def save_linear_model(family, alphabet, layers=()):
    save_encoder(family, Path("encoder"))
    config = PretrainedConfig("encoder", False, encoder_layers=list(layers), head=Head.linear)
    model = build_model(config, SpectConfig(), len(alphabet))
    speech = torch.from_numpy(speech_to_check(16_000))[None]
    with torch.no_grad():  # so that every label has its turn
        model.output.bias -= model.eval()(speech, torch.tensor([speech.numel()])).logits[0].mean(0)
    with open("linear.pth", "w+b") as file:
        contents = describe_model(model, alphabet, "speech", 5)
        write_checkpoint(contents | {"state_dict": model.state_dict()}, file)


@pytest.mark.parametrize(
    ("family", "alphabet", "layers"),
    [
        ("w2v-bert", Alphabet(("", " ", "a", "ɛ", "'")), [2]),
        ("wav2vec2", Alphabet(("|", "", " ", "中", ".")), [2]),
        ("mms", Alphabet(("", "one", "two", "n't"), TextConfig(tokens=Tokens.word)), []),
        ("hubert-batch-norm", Alphabet(("", " ", "A", "b")), []),
        ("wavlm-large", Alphabet(("", " ", "a", "b")), []),
    ],
)
def test_transformers_pipeline_gives_our_text(family, alphabet, layers, corpus):
    save_linear_model(family, alphabet, layers)
    export("linear.pth", "format=transformers", "output=out")
    pipeline = transformers.pipeline("automatic-speech-recognition", "out", device="cpu")
    ours = deepspeech_app.load("linear.pth")
    samples, _ = soundfile.read(corpus / "val0.wav", dtype="float32")
    for length in (16_080, 16_240):  # an odd and an even number of w2v-BERT's windows
        expected = ours.transcribe(samples[:length]).text
        assert len(expected) > 5
        assert " ".join(pipeline(samples[:length])["text"].split()) == expected
    assert "auto_map" not in Path("out/config.json").read_text()


@pytest.mark.parametrize(
    ("family", "layers", "reason"), [("whisper", [], "its Whisper"), ("xls-r", [2], "last norm")]
)
def test_other_encoders_are_told_why_not_and_what_to_train(family, layers, reason):
    save_linear_model(family, Alphabet(("", "a")), layers)
    said = export("linear.pth", "format=transformers", "output=out", code=1).err
    assert reason in said
    assert "model.freeze_encoder=false model.head=linear" in said
    assert not Path("out").exists()
