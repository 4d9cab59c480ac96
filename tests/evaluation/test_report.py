import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from deepspeech_app.cli import evaluate
from deepspeech_app.clip import Clip
from deepspeech_app.config.inference import EvaluateConfig, LoadConfig
from deepspeech_app.ctc.metrics import count_errors
from deepspeech_app.evaluation import clips, report
from deepspeech_app.evaluation.analysis import speech_scores
from deepspeech_app.evaluation.rows import ScoredClip
from tests.support.browser import browser_page, needs_browser

pytestmark = needs_browser

RATE = 5000  # not one that MP3 allows
DESKTOP = {"width": 1200, "height": 800}
PHONE = {"width": 360, "height": 640}


def tone(seconds, hertz=440, level=0.5):
    return np.float32(level * np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE))


def row(reference, hypothesis, confidence=0.5, seconds=1.0, name="a.wav", audio=(), **details):
    details = {"text": reference, "line": 1, **details}
    clip = Clip(name, duration=seconds, own_columns={"samples": np.float32(audio)}, **details)
    return ScoredClip(clip, reference, hypothesis, count_errors(reference, hypothesis), confidence)


def samples_of(clip):
    return clip.own_columns["samples"]


# Word errors: 1 of 1, 3 of 8, 0 of 2 and 2 of 3. Character errors: 1 of 6, 3 of 15, 0 and 6 of 11.
ROWS = [
    row("banana", "bonana", 0.8, 5.0, "in/one.wav", line=1, speaker="Ada"),
    row("a a a b c d e f", "o o o b c d e f", 0.1, 1.0, "in/two.wav", line=2, speaker="Bo"),
    row("all right", "all right", 0.6, 25.0, "in/three.wav", line=3, speaker="Ada"),
    row("red hot sun", "big ice sun", 0.4, 1.5, "in/sub/one.wav", line=4),
]


@pytest.fixture(scope="module")
def _browser():
    with browser_page() as page:
        yield page


@pytest.fixture
def page(_browser):
    """Every test also checks that the page asks for nothing else and reports no error."""
    problems = []

    def check_request(request):
        if not request.url.startswith("data:") and not request.is_navigation_request():
            problems.append(request.url)

    listeners = {"request": check_request, "pageerror": lambda error: problems.append(error)}
    _browser.set_viewport_size(DESKTOP)
    for event, listener in listeners.items():
        _browser.on(event, listener)
    yield _browser
    for event, listener in listeners.items():
        _browser.remove_listener(event, listener)
    assert not problems


def show(page, rows, title="model on test.jsonl"):
    path = Path("report.html").resolve()
    scores = speech_scores((each.reference, each.hypothesis) for each in rows)
    with path.open("wb") as file:
        report.write_report(file, title, scores, rows, samples_of, RATE)
    page.goto("about:blank")  # the same address again would be a reload, which keeps the filters
    page.goto(path.as_uri())


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def lines(page):
    return [int(text.split("line ")[1].split()[0]) for text in texts(page, "article h3")]


def wait_until_played(page):
    return page.locator("audio").evaluate("""audio => new Promise((resolve, reject) => {
        setTimeout(reject, 10000);
        setInterval(() => audio.currentTime > 0.1 && resolve(audio.duration), 20);
    })""")


def test_the_segments_of_a_recording_are_told_apart_and_each_plays_its_own_audio(page):
    left = np.concatenate([tone(61, 300), tone(3, 600), tone(2, 900)])
    soundfile.write("talk.wav", np.stack([left, tone(66, 1200)], axis=1), RATE)
    common = {"audio_filepath": "talk.wav", "text": "A", "speaker": "Ada"}
    segments = [
        {"offset": 61, "duration": 3, "channel": 0},
        {"offset": 64.25, "duration": 1.5, "channel": 1},
    ]
    Path("test.jsonl").write_text("".join(json.dumps(common | each) + "\n" for each in segments))
    [model] = (Path(__file__).parents[1] / "release/fixtures/version_2").glob("*.pth")
    files = {"test_manifest": "test.jsonl", "report": "report.html"}
    evaluate.run(EvaluateConfig(model=LoadConfig(model_path=str(model)), **files), job=None)
    page.goto(Path("report.html").resolve().as_uri())
    page.select_option("#order", "line")
    assert [text.split(" · confidence")[0] for text in texts(page, "article h3")] == [
        "talk.wav 1:01.00 to 1:04.00 · 3.0 s · channel 0 · line 1 · speaker Ada",
        "talk.wav 1:04.25 to 1:05.75 · 1.5 s · channel 1 · line 2 · speaker Ada",
    ]
    assert page.locator("audio").count() == 0
    for index, (seconds, hertz) in enumerate([(3, 600), (1.5, 1200)]):
        page.locator(".play").nth(index).click()
        assert wait_until_played(page) == pytest.approx(seconds, abs=0.02)
        assert heard(page)[0] == pytest.approx(hertz, abs=5)
    expect(page.locator(".play")).to_have_text(["Play", "Play"])  # the second clip has ended


def heard(page):
    """The pitch and the peak of the tone in the player, as the browser decodes it."""
    samples = page.locator("audio").evaluate("""async audio => {
        const bytes = Uint8Array.from(atob(audio.src.split(",")[1]), each => each.charCodeAt(0));
        const clip = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(bytes.buffer);
        return [...clip.getChannelData(0).slice(2000, 4000)];
    }""")
    return 4 * np.abs(np.fft.rfft(samples)).argmax(), max(samples)


def test_a_quiet_clip_at_an_odd_rate_is_audible_at_its_own_pitch(page):
    show(page, [row("a", "a", audio=tone(1, level=0.04))])
    page.click(".play")
    assert heard(page) == (440, pytest.approx(0.9, abs=0.1))


def test_rows_beyond_the_limit_have_no_audio_and_the_user_is_told(page, monkeypatch):
    warnings = []
    third = 20 * clips.MAX_AUDIO_MINUTES
    monkeypatch.setattr(report.log, "warning", lambda form, text: warnings.append(text))
    lengths = {0.9: third, 0.1: 4 * third, 0.2: third, 0.3: 2 * third}
    show(page, [row("a", "a", confidence, seconds) for confidence, seconds in lengths.items()])
    assert texts(page, ".play") == ["No audio", "Play", "Play", "No audio"]
    assert texts(page, "#warning") == warnings
    assert "no audio for 2 of 4 utterances. It holds at most 60 minutes" in warnings[0]
    assert Path("report.html").read_text().count('type="text/plain"') == 2


def test_each_order(page):
    show(page, ROWS)
    assert lines(page) == [2, 4, 3, 1]
    for order, expected in {
        "Most word errors": [2, 4, 1, 3],
        "Highest WER": [1, 4, 2, 3],
        "Highest CER": [4, 2, 1, 3],
        "Longest": [3, 1, 4, 2],
        "Shortest": [2, 4, 1, 3],
        "Manifest line": [1, 2, 3, 4],
    }.items():
        page.select_option("#order", label=order)
        assert lines(page) == expected, order


def test_filters_combine_and_say_how_many_match(page):
    show(page, ROWS)
    for query, expected in {"BANANA": [1], "ice": [4], "one.wav": [4, 1], "sub/": [4]}.items():
        page.fill("#search", query)
        assert lines(page) == expected
    page.fill("#search", "absent")
    assert texts(page, "#count") == ["Nothing matches, out of 4 utterances."]
    page.fill("#search", "")
    page.select_option("#speaker", "Ada")
    assert lines(page) == [3, 1]
    page.check("#with-errors")
    assert lines(page) == [1]
    assert texts(page, "#count") == ["Showing 1 of 1 matching, out of 4 utterances."]


def test_a_line_a_speaker_and_a_path_are_found(page):
    rows = [
        row("take 12", "take", 0.1, name="/home/alice/clips/a/x.wav", line=7, speaker="Ada King"),
        row("ice", "ice", 0.2, name="/home/alice/clips/b/x.wav", line=12, speaker="Bo"),
        row("at home", "at home", 0.3, name="/home/alice/clips/b/y.wav", line=120, speaker="Bob"),
    ]
    show(page, rows)
    for query, expected in {
        "12": [12, 7],
        "Line\u00a012": [12],
        "test.jsonl:120": [120],
        "ada king": [7],
        "speaker Bo": [12],
        "/home/alice/clips/b/x.wav": [12],
        "../clips/a/x.wav": [7],
        "clips\\b": [12, 120],
        "clips": [7, 12, 120],
        "ice": [12],
        "home": [120],
    }.items():
        page.fill("#search", query)
        assert lines(page) == expected, query


@pytest.mark.parametrize("way", ["back", "back after the link", "reload"])
def test_the_controls_and_the_rows_agree_after_leaving_and_coming_back(page, way):
    show(page, [*ROWS, row("ban", "bon", 0.9, name="in/x.wav", line=5, speaker="Ada")])
    page.fill("#search", "a")
    page.select_option("#speaker", "Ada")
    page.select_option("#order", "shortest")
    page.check("#with-errors")
    page.click("#letters td button")
    if way == "back after the link":
        page.press("#skip", "Enter")
        page.wait_for_function("() => location.hash && history.state")
    if way == "reload":
        page.reload()
    else:
        page.goto("about:blank")
        page.go_back()
    controls = [page.input_value(each) for each in ("#search", "#speaker", "#order")]
    assert controls == ["a", "Ada", "shortest"]
    assert page.is_checked("#with-errors")
    assert texts(page, "#chips button") == ["Speaker: Ada \u00d7", "Letter: a → o \u00d7"]
    assert texts(page, "[aria-pressed=true]") == ["Ada", "a → o"]
    assert lines(page) == [5, 1]


def copied(page):
    """What a paste gives, once the selection is copied."""
    page.keyboard.press("ControlOrMeta+c")
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("ControlOrMeta+v")
    return page.locator("textarea").evaluate("field => (field.remove(), field.value)")


def test_a_sentence_is_copied_as_it_reads(page):
    pairs = [
        ("all is right", "all is right"),
        ("one two three four", "oh one too four five"),
        ("new york היא עיר", "new york היא עיד"),
        ("我们去北京", "我门去北京啊"),
        ("我用 big red phone 打 电话", "我用 big old red fone 打电话"),
        ("x\u200cy z", "xy z"),
    ]
    show(page, [row(*pair, confidence) for confidence, pair in enumerate(pairs)])
    for sentence, (reference, _) in zip(page.locator(".words").all(), pairs, strict=True):
        sentence.select_text()
        assert copied(page) == reference
    page.locator(".column.correct:has-text('is')").click(click_count=3)
    assert copied(page) == "all is right"
    page.locator("ins:has-text('too')").dblclick()
    assert copied(page).strip() == "too"
    page.locator("#list").select_text()
    assert {reference for reference, _ in pairs} <= set(copied(page).splitlines())


def test_the_tables_have_the_right_scores_and_filter_the_list(page):
    show(page, ROWS)
    ada = ["banana", "all right"], ["bonana", "all right"]
    assert texts(page, "#speakers tbody tr") == [
        "(no speaker) 1 66.7% 54.5%",
        "Bo 1 37.5% 20.0%",
        f"Ada 2 {jiwer.wer(*ada):.1%} {jiwer.cer(*ada):.1%}",
    ]
    assert texts(page, "#lengths tbody tr") == [
        "Under 2 s 2 45.5% 34.6%",
        "5 to 10 s 1 100.0% 16.7%",
        "20 s or more 1 0.0% 0.0%",
    ]
    assert texts(page, "#letters tbody tr")[0] == "a → o 4"
    assert texts(page, "#words tbody tr")[0] == "a → o 3"
    for table, expected in {"words": [2], "letters": [2, 1], "lengths": [2, 4]}.items():
        page.click(f"#{table} td button")
        assert lines(page) == expected
        page.click("#chips button")
    page.click("#speakers button:has-text('Ada')")
    assert (lines(page), page.input_value("#speaker")) == ([3, 1], "Ada")
    page.click("#letters td button")
    assert lines(page) == [1]


def test_long_lists_say_what_is_not_shown_and_can_be_seen_whole(page):
    show(page, [row(f"w{n}", "x", line=n) for n in range(60)])
    assert texts(page, "#count, #more") == [
        "Showing 50 of 60 utterances.",
        "Show 10 more (10 left)",
    ]
    page.click("#more")
    assert sorted(lines(page)) == list(range(60))
    assert page.is_hidden("#more")
    for shown in (8, 48):
        page.click(f"#words :text('Show more ({shown} of 60 shown)')")
    assert page.locator("#words tbody tr").count() == 60


def test_the_keyboard_is_enough(page):
    def tab_to(selector, key="Tab"):
        for _ in range(40):
            page.keyboard.press(key)
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"The keyboard does not reach {selector}.")

    show(page, [*ROWS, row("last", "lost", 0.9, 4.0, audio=tone(4), line=5)])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # the link that skips the tables
    page.keyboard.press("Tab")
    page.keyboard.type("last")
    tab_to(".play")
    page.keyboard.press("Enter")
    wait_until_played(page)
    expect(page.locator(".play:focus")).to_have_text("Pause")
    page.keyboard.press("Space")
    assert page.locator("audio").evaluate("audio => audio.paused && !audio.ended")
    tab_to("#search", "Shift+Tab")
    page.keyboard.press("Delete")
    tab_to("#words td button", "Shift+Tab")
    page.keyboard.press("Enter")
    assert lines(page) == [5]
    tab_to("#order")
    page.keyboard.press("End")
    tab_to("#chips button")
    page.keyboard.press("Enter")
    assert lines(page) == [1, 2, 3, 4, 5]


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size(PHONE)
    long = "w" * 90
    show(page, [*ROWS, row(f"{long} a", f"{long}x b", name=long, speaker=long)], long)
    for summary in page.locator("summary").all():
        summary.click()
    page.click("#speakers td button")
    expect(page.locator("#count")).to_be_in_viewport()
    page.click(".play")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize(
    ("text", "from_the_left"),
    [
        ("אחת שתיים שלוש", [2, 1, 0]),
        ("واحد اثنان ثلاثة", [2, 1, 0]),
        ("new york היא עיר גדולה", [4, 3, 2, 0, 1]),
        ("they said שלום עולם twice", [0, 1, 3, 2, 4]),
    ],
)
def test_words_run_in_their_own_direction(page, text, from_the_left):
    show(page, [row(text, text[:-1])])
    edges = [column.bounding_box()["x"] for column in page.locator("article .column").all()]
    assert np.argsort(edges).tolist() == from_the_left


def test_scripts_without_spaces_are_aligned_by_character(page):
    rows = [
        row("我们去北京", "我门去北京", 0.1),
        row("我用iphone打电话", "我用phone打电话", 0.2),
        row("ที่นี่", "ที่นี", 0.3),
        row("你 好", "你好", 0.4),
    ]
    show(page, rows)
    assert texts(page, "article:first-child .column") == ["我", "们 门", "去", "北", "京"]
    assert texts(page, "article .wrong") == ["们 门", "iphone phone", "นี่ นี"]
    assert texts(page, "article .missing") == ["space —"]
    assert texts(page, "article > .note")[:2] == [
        "Of 5 characters, 1 wrong. CER 20.0%.",
        "Of 6 characters or words, 1 wrong. CER 9.1%.",
    ]
    assert "go by the CER" in page.inner_text("#unspaced")


def test_accents_stay_on_their_letters_and_what_is_invisible_is_named(page):
    pairs = [("mbɛ\u0301la", "mbɛla"), ("a b", "ab"), ("\u0301", "o"), ("x\u200cy", "xy")]
    show(page, [row(*pair, confidence) for confidence, pair in enumerate(pairs)])
    assert texts(page, "#letters td button") == [
        "ɛ\u0301 → ɛ",
        "space → nothing",
        "\u25cc\u0301 → o",
        "U+200C → nothing",
    ]
    assert texts(page, "article:first-child mark") == ["ɛ\u0301", "ɛ"]


def test_a_wrong_word_or_letter_is_paired_with_the_one_most_like_it(page):
    pairs = [("ngá líidzwa kώ pábha", "dzw pába"), ("otéma", "la otémi yé"), ("kál", "a")]
    show(page, [row(*pair, confidence) for confidence, pair in enumerate(pairs)])
    assert texts(page, "article .wrong") == ["líidzwa dzw", "pábha pába", "otéma otémi", "kál a"]
    show(page, [row(*pairs[2])])
    assert texts(page, "#letters td button") == ["k → nothing", "á → a", "l → nothing"]


def test_a_perfect_score_and_a_lack_of_speakers_are_stated(page):
    show(page, [row("a b", "a b", text="A, b!")])
    assert texts(page, "article > .note") == ["As written: A, b!", "No errors."]
    assert texts(page, "#letters p, #words p") == ["None: the model made no errors."] * 2
    assert texts(page, "#speakers p") == ["The manifest names no speakers."]
    assert not any(map(page.is_visible, ["#speaker", "#warning", "#unspaced"]))


def test_insertions_and_empty_texts_are_stated(page):
    pairs = [("a " * 56, "b " * 61), ("", "a b"), ("", ""), ("a", ""), ("a b c d", "x b c")]
    show(page, [row(ref.strip(), hyp.strip(), at) for at, (ref, hyp) in enumerate(pairs)])
    assert texts(page, "article > .note") == [
        "Of 56 words, 56 wrong. The model added 5 words. WER 108.9%, CER 59.5%.",
        "The reference is empty, and the model wrote 2 words.",
        "The reference is empty, and the model wrote nothing.",
        "The model wrote nothing. WER 100.0%, CER 100.0%.",
        "Of 4 words, 1 wrong and 1 missing. WER 50.0%, CER 42.9%.",
    ]
    assert texts(page, "article:last-child .column") == ["a x", "b", "c", "d —"]


def test_users_text_stays_text(page):
    text = "</script><img/src=x.png><!--<script>&amp;\"'\\"
    hostile = row(text, f"{text}!", name="b\udcff\u2028<b>.wav", speaker=text, text=f"{text}\0")
    show(page, [hostile], f"{text}\udcff")
    assert page.locator("img, b").count() == 0
    assert texts(page, "article del, article ins") == [text, f"{text}!"]
    assert texts(page, "#speakers td button") == [text]
    name = page.locator("h3 bdi").first.evaluate("name => JSON.stringify(name.textContent)")
    assert json.loads(name) == hostile.clip.name
    Path("report.html").read_text(encoding="utf-8")  # the file is valid UTF-8


def test_the_page_is_not_allowed_to_load_other_files(page):
    show(page, ROWS)
    blocked = page.evaluate("""() => new Promise(resolve => {
        document.addEventListener("securitypolicyviolation", e => resolve(e.effectiveDirective));
        fetch("other.txt").catch(() => setTimeout(resolve, 2000));
    })""")
    assert blocked == "connect-src"
