"""The page for correcting, in a real browser, with the real command behind it."""

import csv
import re
import resource
import shlex
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect

from deepspeech_app.data.clips import load_clips
from tests.support import faults, runs, tones
from tests.support.browser import browser_page, needs_browser
from tests.support.loopback import free_port, wait_until
from tests.support.processes import Process, run

SAID = ["abc def ghi", "bad lad kick", "face likeable ice", "high jackal", "deed cafe glide"]
WRITTEN = ["abc def ghi", "Bad lad kick.", "face, jghjghjg, ice", "high jackal", "deed glide"]
SUSPECT = WRITTEN[2]
expect.set_options(timeout=20_000)


@pytest.fixture
def rows():
    times = tones.record("story.wav", SAID)
    found = [
        {"audio_filepath": "story.wav", "offset": start, "duration": round(end - start, 6)}
        | {"text": text, "note": f"n{number}"}
        for number, (text, (start, end)) in enumerate(zip(WRITTEN, times.tolist(), strict=True))
    ]
    runs.write_lines("in.jsonl", found)
    return found


def start(*more, port=0, hooks=()):
    words = "model.model_path=tones", "manifest=in.jsonl", "output=out.jsonl", f"port={port}"
    server = Process("correct", *words, *more, hooks=[tones.install, *hooks])
    wait_until(lambda: "Open http" in server.err or server.code is not None)
    [server.address] = re.findall(r"Open (http\S+)", server.err)
    return server


def scored(server):
    wait_until(lambda: None not in requests.get(f"{server.address}scores").json()["scores"])
    return server


@contextmanager
def opened(server):
    with browser_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.add_init_script(
            "const play = Audio.prototype.play; window.played = [];"
            "Audio.prototype.play = function () {"
            "  played.push(this.currentTime); window.audio = this; return play.call(this) }"
        )
        page.goto(server.address)
        expect(page.locator("#status")).to_have_text("Saved")
        yield page
        assert not errors


def saved(page):
    expect(page.locator("#status")).to_have_text("Saved")
    return runs.read_lines("out.jsonl")


@needs_browser
def test_a_round_by_keyboard_alone(rows):
    before = Path("in.jsonl").read_bytes()
    server = scored(start())
    with opened(server) as page:
        text = page.locator("#text")
        expect(text).to_have_value(SUSPECT)
        expect(page.locator("#marks .doubtful del")).to_have_text("jghjghjg")
        page.keyboard.press("Control+m")
        expect(text).to_have_value("face, likeable, ice")
        page.keyboard.press("Enter")
        expect(text).to_have_value("deed glide")
        expect(page.locator("#marks .extra ins")).to_have_text("cafe")
        page.keyboard.press("Control+m")
        expect(text).to_have_value("deed cafe glide")
        page.keyboard.press("Enter")
        third = text.input_value()
        page.keyboard.press("Control+d")
        assert third not in [row["text"] for row in saved(page)]
        page.keyboard.press("Control+u")
        expect(text).to_have_value(third)
        rows = [row | {"checked": False} for row in rows]
        rows[2] |= {"text": "face, likeable, ice", "checked": True}
        rows[4] |= {"text": "deed cafe glide", "checked": True}
        assert saved(page) == rows
        page.click("#finish")
    said = server.wait().out
    assert "out.jsonl: 0.0 min checked, in 2 of 5 rows" in said
    assert "train +experiment=few_hours data.train_manifest=out.jsonl" in said
    assert Path("in.jsonl").read_bytes() == before


@needs_browser
def test_a_marked_word_keeps_the_letters_that_the_model_lacks(rows):
    runs.write_lines("in.jsonl", [rows[2] | {"text": "face zjghjghjg ice"}])
    with opened(start()) as page:
        expect(page.locator("#marks .doubtful del")).to_have_text("zjghjghjg")


def add_a_letter_once_there_is_a_go():
    class Late(threading.Event):
        def set(self):
            wait_until(Path("go").exists)
            workshops[0].letters.append("ŋ")
            super().set()

    def note(_, server, workshop, *rest):
        workshop.is_ready = Late()
        workshops.append(workshop)

    workshops = []
    faults.before("deepspeech_app.correction.server:Server.__init__", note)


@needs_browser
def test_the_models_letters_appear_on_a_page_that_opened_before_it_loaded(rows):
    with opened(start(hooks=[add_a_letter_once_there_is_a_go])) as page:
        expect(page.locator("#letters button")).to_have_count(0)
        Path("go").touch()
        expect(page.locator("#letters button")).to_have_text(["ŋ"])


@needs_browser
def test_a_word_plays_alone_and_an_edge_can_be_moved(rows):
    with opened(scored(start())) as page:
        page.locator("#marks .column").last.click()
        page.wait_for_function("() => played.length && audio.paused")
        word = 3 + 0.06 * len("face likeable ")  # the sound has 3 s before the row
        assert page.evaluate("played[0]") == pytest.approx(word - 0.12, abs=0.03)
        assert page.evaluate("audio.currentTime") < word + 0.18 + 0.5
        page.keyboard.press("Control+s")
        assert page.evaluate("audio.playbackRate") < 1

        wave, edge = (page.locator(name).bounding_box() for name in ("#wave", "#end"))
        x, y = edge["x"] + edge["width"] / 2, edge["y"] + 20
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + wave["width"] * 0.5 / (6 + rows[2]["duration"]), y, steps=3)
        page.mouse.up()
        page.locator("#start").press("ArrowLeft")
        row = saved(page)[2]
    assert row["offset"] == pytest.approx(rows[2]["offset"] - 0.05, abs=0.002)
    assert row["duration"] == pytest.approx(rows[2]["duration"] + 0.55, abs=0.02)


@needs_browser
def test_other_scripts_and_input_methods_work_and_text_stays_text(rows):
    rows[0]["text"] = "سلام عليكم"
    rows[1]["text"] = "<img src=x onerror=fail()> ŋe\u0303"
    runs.write_lines("in.jsonl", rows)
    with opened(scored(start())) as page:
        page.select_option("#order", "recording")
        text = page.locator("#text")
        expect(text).to_have_attribute("dir", "rtl")
        page.keyboard.press("PageDown")
        page.keyboard.press("Control+End")
        page.get_by_role("button", name="ŋ").click()
        page.get_by_role("button", name="\u25cc\u0303").click()
        keyboard = page.context.new_cdp_session(page)
        keyboard.send(
            "Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2}
        )
        keyboard.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
        keyboard.send("Input.insertText", {"text": "你"})
        expect(text).to_have_value(rows[1]["text"] + "ŋ\u0303你")
        assert saved(page)[1]["text"] == rows[1]["text"] + "ŋ\u0303你"
        assert not page.locator("img").count()


@needs_browser
def test_typing_outlasts_a_killed_server_and_a_closed_page(rows):
    server = scored(start(port=(port := free_port())))
    with opened(server) as page:
        page.keyboard.press("Enter")
        page.keyboard.type("a ")
        saved(page)
        server.send(signal.SIGKILL)
        server.wait(-9)
        page.keyboard.type("b ")
        expect(page.locator("#status")).to_contain_text("Not saved")
        page.goto("about:blank")
        again = start(port=port)
        assert None not in requests.get(f"{again.address}scores").json()["scores"]
        page.goto(server.address)
        expect(page.locator("#text")).to_have_value("a b deed glide")
        assert saved(page)[4]["text"] == "a b deed glide"
    again.send(signal.SIGINT)
    assert "in 1 of 5 rows" in again.wait().out
    assert "not accepted: 1 row" in again.out


@needs_browser
def test_two_tabs_that_change_one_row_are_both_shown(rows):
    server = scored(start())
    with opened(server) as page:
        expect(page.locator("#marks .doubtful")).to_be_visible()
        row = requests.get(f"{server.address}rows").json()["rows"][2]
        requests.post(f"{server.address}rows/{row['id']}", json=row | {"text": "theirs"})
        page.keyboard.type("a ")
        expect(page.locator("#theirs")).to_contain_text("theirs")
        expect(page.locator("#status")).to_contain_text("Not saved")
        assert runs.read_lines("out.jsonl")[2]["text"] == "theirs"
        page.click("#keep-mine")
        assert saved(page)[2]["text"] == f"a {SUSPECT}"


def refuse_long_files():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))


@needs_browser
def test_a_full_disk_is_shown_and_spoils_no_later_edit(rows):
    server = start("model.cache_gb=0", port=(port := free_port()), hooks=[refuse_long_files])
    with opened(server) as page:
        page.locator("#text").fill("long " * 1000)
        expect(page.locator("#status")).to_contain_text("Not saved. [Errno 27]")
        server.send(signal.SIGKILL)
        server.wait(-9)
        start(port=port)
        assert "long " * 1000 in [row["text"] for row in saved(page)]


def decide(server, number, **changes):
    row = requests.get(f"{server.address}rows").json()["rows"][number]
    return requests.post(f"{server.address}rows/{row['id']}", json=row | changes)


def test_only_accepted_drafts_count_as_checked(rows):
    run("transcribe", "model.model_path=tones", "audio_path=story.wav", "output=in.jsonl",
        "max_duration=2", "overwrite=true", hooks=[tones.install])  # fmt: skip
    server = start("output=out.csv")
    decide(server, 0, text="=all typed", state="checked")
    decide(server, 1, text="half typed")
    decide(server, 2, state="rejected")
    with open("out.csv", encoding="utf-8-sig") as file:
        assert [row["checked"] for row in csv.DictReader(file)] == ["True"]
    table = load_clips(["out.csv"])
    assert table.is_draft.tolist() == [False]
    assert list(table.texts) == ["=all typed"]
    assert requests.get(f"{server.address}rows").json()["rows"][1]["text"] == "half typed"


def test_it_answers_only_its_own_page_and_serves_no_other_file(rows):
    server = start()
    root = server.address.rsplit("/", 2)[0]
    assert requests.get(server.address).ok
    for address in (f"{root}/", f"{root}/guess/rows", f"{root}/story.wav"):
        assert requests.get(address).status_code == 403
    for header in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
        assert requests.get(f"{server.address}rows", headers=header).status_code == 403
    for path in ("in.jsonl", "%2e%2e%2fserver.py", "rows/story.wav/audio"):
        assert requests.get(server.address + path).status_code == 404
    for changes in ({"end": 0}, {"start": -1}, {"state": "fine"}, {"text": None}):
        assert decide(server, 0, **changes).status_code == 400


def test_corrections_are_never_lost_to_another_command(rows):
    command = "correct", "model.model_path=tones", "manifest=in.jsonl", "output=out.jsonl", "port=0"
    server = start()
    decide(server, 1, text="kept", state="checked")
    assert "Another `correct`" in run(*command, code=1).err
    server.send(signal.SIGTERM)
    server.wait()
    assert "one of this command's inputs" in run(*command, "output=in.jsonl", code=2).err

    runs.write_lines("in.jsonl", rows[2:])
    assert "corrections of 1 row that the manifest lacks" in run(*command, code=2).err
    runs.write_lines("in.jsonl", rows[::-1])
    server = start()
    server.send(signal.SIGTERM)
    server.wait()
    Path(".out.jsonl.edits").unlink()
    assert "give it as the manifest" in run(*command, code=2).err
    assert runs.read_lines("out.jsonl")[3]["text"] == "kept"


@pytest.mark.slow
def test_the_command_at_the_end_trains_and_encodes_nothing_again(pretrained, corpus):
    command = [*pretrained("w2v-bert"), "training.epochs=1"]
    run(*command)
    cached = sorted(Path("cache").rglob("encoder/*.cached"))
    scoring = "model.model_path=run", f"test_manifest={corpus}/train.jsonl", "rows=in.csv"
    run("evaluate", *scoring)
    words = "model.model_path=run", "manifest=in.csv", "output=out.jsonl", "port=0"
    server = Process("correct", *words)
    [server.address] = wait_until(lambda: re.findall(r"Open (http\S+)", server.err))
    assert None not in requests.get(f"{server.address}scores").json()["scores"]
    decide(server, 0, text="one", state="checked")
    decide(server, 1, state="rejected")
    server.send(signal.SIGINT)
    words = shlex.split(server.wait().out.splitlines()[-1])
    assert "data.train_manifest=out.jsonl" in words
    assert "23 clips" in run(*words[words.index("train") :]).err
    assert sorted(Path("cache").rglob("encoder/*.cached")) == cached != []


def test_the_output_keeps_the_names_of_the_users_columns(rows):
    names = {"audio_filepath": "File", "text": "sentence"}
    theirs = [{names.get(key, key): row[key] for key in row} | {"spk": "Ana"} for row in rows]
    runs.write_lines("in.jsonl", theirs)
    server = scored(start())
    server.send(signal.SIGINT)
    assert "this step" not in server.wait().err
    assert runs.read_lines("out.jsonl") == [row | {"checked": False} for row in theirs]
    assert list(load_clips(["out.jsonl"]).texts) == WRITTEN
