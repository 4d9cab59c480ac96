"""What sherpa-onnx itself makes of our files."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import onnx
import pytest
import sherpa_onnx
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepspeech_app.config.decoding import LmConfig, LmWeights
from deepspeech_app.config.model import BidirectionalConfig, Features, SpectConfig
from deepspeech_app.config.text import TextConfig, Tokens
from deepspeech_app.ctc.metrics import score_text
from deepspeech_app.decoding.decoder import build_decoder
from deepspeech_app.decoding.units import Unit, estimate
from deepspeech_app.errors import UserError
from deepspeech_app.export import decoding_graph, sherpa
from deepspeech_app.export.measuring import speech_to_check
from deepspeech_app.text.alphabet import Alphabet
from tests.support.models import random_recogniser

MODEL, TOKENS, GRAPH = Path("model.onnx"), Path("tokens.txt"), Path("graph.fst")
WORDS = TextConfig(tokens=Tokens.word)


def result_of(signal, graph=None):
    recogniser = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(str(MODEL), str(TOKENS))
    if graph:
        recogniser.config.ctc_fst_decoder_config.graph = str(graph)
        recogniser.recognizer = type(recogniser.recognizer)(recogniser.config)
    stream = recogniser.create_stream()
    stream.accept_waveform(16_000, signal)
    recogniser.decode_stream(stream)
    return stream.result


def talkative(alphabet, stride):
    """A network whose likeliest label changes often, and depends on how loud a clip is."""
    spect = SpectConfig(features=Features.linear)
    options = {"conv_strides": [[2, stride], [2, 1]], "normalization": "utterance"}
    recogniser = random_recogniser(BidirectionalConfig, spect, **options)
    with torch.no_grad():
        for block in recogniser.model.convs:
            block.conv.weight *= 5
    return replace(recogniser, decoder=build_decoder(alphabet, stride / 100, LmConfig()))


@pytest.mark.parametrize(
    ("alphabet", "stride"),
    [
        (Alphabet(("", "a", "b", " ")), 3),
        (Alphabet(("ƙ", "a", "", "é")), 2),  # its highest byte is 0xC6, and the blank is not first
        (Alphabet(("", "中", "ع", "7")), 1),
        (Alphabet(("", "SIL", "two", "</s>"), WORDS), 4),
    ],
)
def test_it_gives_our_greedy_text_and_times_at_any_level(alphabet, stride):
    recogniser = talkative(alphabet, stride)
    sherpa.export_for_sherpa(recogniser, MODEL)
    TOKENS.write_text(sherpa.tokens_text(alphabet), "utf-8")
    speech = speech_to_check(16_000)
    texts = set()
    for level in (0.002, 0.02, 0.1):
        signal = (speech - speech.mean()) * (level / speech.std())
        expected = recogniser.transcribe(signal)
        found = result_of(signal)
        assert len(expected._tokens) > 20
        assert score_text([(expected.text, " ".join(found.text.split()))])["cer"] < 1
        starts = np.array([token.start * stride / 100 for token in expected._tokens])
        errors = np.abs(starts[:, None] - np.array(found.timestamps)).min(1)
        assert np.median(errors) <= 0.011
        assert abs(found.timestamps[-1] - starts[-1]) <= (0.011 if stride > 1 else 0.1)
        texts.add(expected.text)
    assert len(texts) == 3


@given(st.lists(st.integers(0, 2), min_size=1, max_size=80), st.sampled_from([80, 160, 480, 777]))
def test_frames_of_20_ms_keep_the_greedy_text(best, frame_samples):
    shown = sherpa._frames_to_show(torch.tensor(best), frame_samples).tolist()
    runs = [label for label, _ in groupby(best)]
    assert [label for label, _ in groupby(best[frame] for frame in shown)] == runs
    on_time = len(best) * frame_samples / 320
    assert on_time - 0.5 <= len(shown) <= on_time + 0.5 + len(runs) * (frame_samples < 320)


def test_a_model_of_another_rate_is_refused():
    with pytest.raises(UserError, match="hears 8000 Hz"):
        sherpa.refuse_other_rates(random_recogniser(BidirectionalConfig, SpectConfig(8000)))


def through_graph(log_probs, alphabet):
    """sherpa-onnx's result for a model that gives these frames, whatever it hears."""
    helper = onnx.helper
    frames = log_probs[None][..., sherpa.columns_of(alphabet)].astype(np.float32)
    node = helper.make_node("Constant", [], ["y"], value=onnx.numpy_helper.from_array(frames))
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, "samples"])]
    outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, frames.shape)]
    graph = helper.make_graph([node], "frames", inputs, outputs)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), MODEL)
    return result_of(np.zeros(400, np.float32), GRAPH)


def decoder_with_graph(alphabet, texts, unit):
    own = {"arpa": "".join(estimate(texts, unit)), "weights": LmWeights(0.7, 1, 5)._asdict()}
    decoder = build_decoder(alphabet, 0.02, LmConfig(), own)
    assert not decoding_graph.why_no_graph(decoder.lm, alphabet)
    columns = sherpa.columns_of(alphabet)
    decoding_graph.build_graph(decoder.lm, alphabet, decoder.config.weights, columns).write(GRAPH)
    TOKENS.write_text(sherpa.tokens_text(alphabet), "utf-8")
    return decoder


def frames_of(text, alphabet, sureness, rng):
    """Each label for two frames and then a blank, with noise that both of its frames share."""
    rows = []
    for label in alphabet.encode(text):
        heard = sureness * np.eye(len(alphabet))[label] + rng.normal(size=len(alphabet))
        rows += [heard, heard, 20 * np.eye(len(alphabet))[alphabet.blank]]
    return torch.tensor(np.array(rows)).log_softmax(1).float().numpy()


VOCABULARY = ["alla", "ala", "kuti", "kutikun", "mana", "nuna", "tuta", "illa", "mikun", "ñan"]
LETTERS = Alphabet(("", " ", *sorted(set("".join(VOCABULARY)))))
CAPITALS = Alphabet((*sorted(set("".join(VOCABULARY).upper())), " ", ""))


@pytest.mark.parametrize(
    ("alphabet", "unit"),
    [*((LETTERS, unit) for unit in Unit), (CAPITALS, Unit.word), (CAPITALS, Unit.character)],
)
def test_the_graph_gains_as_much_as_our_search(alphabet, unit):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(VOCABULARY, 5)) for _ in range(112)]
    decoder = decoder_with_graph(alphabet, texts[:100], unit)
    spoken = list(map(alphabet.normalise, texts[100:]))
    clips = [frames_of(text, alphabet, 2.8, rng) for text in spoken]

    def errors(transcribe):
        found = [" ".join(transcribe(frames).text.split()) for frames in clips]
        return score_text(zip(spoken, found, strict=True))["wer"]

    greedy, ours = errors(decoder.greedy().decode), errors(decoder.decode)
    assert greedy - ours > 25
    assert greedy - errors(lambda frames: through_graph(frames, alphabet)) >= 0.8 * (greedy - ours)


@pytest.mark.parametrize("unit", Unit)
@pytest.mark.parametrize("most_arcs", [100, 3])
def test_clear_speech_gets_through_the_graph_with_its_times(unit, most_arcs, monkeypatch):
    """It has double letters, a word and a letter that the language model lacks, and silence."""
    monkeypatch.setattr(decoding_graph, "_MAX_COPIED_ARCS", most_arcs)
    alphabet = Alphabet((*LETTERS.labels, "z"))
    decoder_with_graph(alphabet, [" ".join(VOCABULARY), "ala ala"], unit)
    text = "alla zummi ala kuti"
    result = through_graph(frames_of(text, alphabet, 14, np.random.default_rng(0)), alphabet)
    assert result.text == text
    np.testing.assert_allclose(result.timestamps, 0.06 * np.arange(len(text)), atol=0.021)
    assert through_graph(np.log(np.eye(len(alphabet))[[0] * 9] + 1e-9), alphabet).text == ""


def test_labels_that_are_words_need_a_language_model_of_words():
    alphabet = Alphabet(("", *VOCABULARY), WORDS)
    decoder_with_graph(alphabet, ["mana nuna", "ala ala kuti"], Unit.word)
    frames = frames_of("ala ala tuta", alphabet, 14, np.random.default_rng(0))
    assert through_graph(frames, alphabet).text == "ala ala tuta"
    own = {"arpa": "".join(estimate(["mana nuna"], Unit.character)), "weights": {}}
    of_letters = build_decoder(alphabet, 0.02, LmConfig(), own).lm
    assert "a language model of words" in decoding_graph.why_no_graph(of_letters, alphabet)
