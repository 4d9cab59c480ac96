import zlib
from functools import partial
from pathlib import Path

import openai
import pysubs2
import pytest
import requests
import soundfile
from openai.types import Model
from openai.types.audio import Transcription, TranscriptionVerbose

from deepspeech_app.serving.languages import is_same_language
from tests.support.media import encode_video, speech_like
from tests.support.servers import LABELS, serving, wav


@pytest.fixture(scope="module")
def server():
    with serving(language="es") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"http://{server}/v1", api_key="unused", max_retries=0)


@pytest.fixture
def ask(client):
    """Gives the raw reply, since the client does not check one against its types."""
    create = client.audio.transcriptions.with_raw_response.create
    return partial(create, model="any", file=wav(1))


def test_the_clients_own_types_accept_the_replies(ask):
    plain = Transcription.model_validate_json(ask().text, strict=True)
    raw = ask(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    verbose = TranscriptionVerbose.model_validate_json(raw.text, strict=True)
    [segment] = verbose.segments
    assert (verbose.language, verbose.duration) == ("es", 1)
    assert "".join(LABELS[token] for token in segment.tokens) == segment.text == plain.text
    assert segment.compression_ratio == len(plain.text) / len(zlib.compress(plain.text.encode()))
    assert 0 < segment.no_speech_prob < 1


def test_the_model_is_listed_and_can_be_looked_up(client):
    [model] = client.models.list()
    assert Model.model_validate(model.to_dict(), strict=True).id == "deepspeech-app"
    assert client.models.retrieve(model.id) == client.models.retrieve("openai/whisper") == model


def test_a_temperature_changes_nothing_and_the_reply_says_that_0_was_used(ask):
    verbose = ask(temperature=0.2, chunking_strategy="auto", response_format="verbose_json").parse()
    assert verbose.text == ask().parse().text
    assert verbose.segments[0].temperature == 0
    for bad in (-1, 2, "nan", "warm"):
        with pytest.raises(openai.BadRequestError, match="from 0 to 1"):
            ask(temperature=bad)


def test_keywords_are_hotwords_and_those_that_cannot_be_spelled_are_counted(ask):
    assert ask().parse().text != "cabbac"
    raw = ask(keywords=["cabbac", "GPT-4"])
    assert raw.parse().text == "cabbac"
    assert raw.headers["X-Skipped-Keywords"] == "1"


def test_the_models_language_must_be_among_those_given(ask):
    for given in ({"language": "spa"}, {"languages": ["en", "es"]}, {"language": "auto"}):
        assert ask(**given).parse().text
    for given in ({"language": "est"}, {"languages": ["en", "fr"]}):
        with pytest.raises(openai.BadRequestError, match="language is es"):
            ask(**given)


def test_codes_and_names_of_one_language_match():
    for pair in ["tr tur", "de ger", "deu German", "pt-BR por", "zh cmn", "no nob", "lin ln_CD"]:
        assert is_same_language(*pair.split()), pair
    for pair in ["es est", "fi fil", "ha haw", "yue zh", "kab kam", "ga gaa"]:
        assert not is_same_language(*pair.split()), pair


def test_blank_fields_and_lists_without_brackets_are_understood(server):
    fields = {"language": "", "temperature": "", "response_format": "verbose_json"}
    fields["timestamp_granularities"] = "word"
    url = f"http://{server}/v1/audio/transcriptions"
    assert requests.post(url, fields, files={"file": wav(1)}).json()["words"]


def test_our_own_route_refuses_a_field_that_it_would_ignore(server):
    reply = requests.post(f"http://{server}/transcribe", {"language": "tr"}, files={"file": wav(1)})
    assert reply.status_code == 400
    assert "`language` is not supported" in reply.json()["message"]


@pytest.mark.parametrize("seconds", [0.5, 16])
def test_both_routes_say_that_an_upload_is_cut_short(server, ask, seconds):
    cut = wav(seconds + 1)[: -2 * 16_000]
    warning = f"The upload is cut short, after {seconds:.2f} s."
    for file, expected in ((cut, [warning]), (wav(0.5), [])):
        reply = requests.post(f"http://{server}/transcribe", files={"file": file})
        assert reply.json()["warnings"] == expected
    assert ask(file=cut).parse().warnings == [warning]
    assert ask(file=cut, response_format="text").headers["X-Audio-Warnings"] == warning


def test_joined_files_are_refused(server):
    soundfile.write("a.flac", speech_like(1, 16_000), 16_000)
    files = {"file": Path("a.flac").read_bytes() * 2}
    reply = requests.post(f"http://{server}/transcribe", files=files)
    assert reply.status_code == 415
    assert "The upload is several FLAC files end to end" in reply.json()["message"]


def test_subtitles_follow_a_videos_clock_when_its_sound_starts_late(server, ask):
    encode_video("a.mkv", speech_like(1, 16_000), 16_000, sound_starts=3)
    video = Path("a.mkv").read_bytes()
    reply = requests.post(f"http://{server}/transcribe", files={"file": video}).json()
    [cue, *_] = pysubs2.SSAFile.from_string(ask(file=video, response_format="srt").text)
    assert cue.start / 1000 == pytest.approx(3 + reply["words"][0]["start"], abs=0.1)
    assert reply["sound_delay"] == pytest.approx(3, abs=0.1)
