"""The server's page, in Chromium with its test microphone, against the real server."""

import shutil
import signal
import threading
from contextlib import closing, contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from playwright.sync_api import expect

from tests.end_to_end.test_server import start_server
from tests.support import media, processes
from tests.support.browser import browser_page, needs_browser
from tests.support.loopback import wait_until
from tests.support.servers import wav

pytestmark = needs_browser

WAIT = 30_000  # milliseconds, enough for a busy machine
TEST_MICROPHONE = "--use-fake-device-for-media-stream"
PHONE = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}

# This keeps every track that the page opens, and can delay the user's permission.
WATCH_MICROPHONE = """
window.tracks = [];
if (navigator.mediaDevices) {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async constraints => {
    await window.permission;
    const stream = await open(constraints);
    tracks.push(...stream.getTracks());
    return stream;
  };
}
"""
DELAY_PERMISSION = "() => { window.permission = new Promise(grant => window.grant = grant) }"


@pytest.fixture(scope="module")
def server(uninterrupted, corpus):
    server = start_server(uninterrupted, corpus, "max_upload_mb=5")
    processes.running.remove(server)  # or it would end with the first test
    yield server
    server.end()


@pytest.fixture(scope="module")
def browser():
    with browser_page(TEST_MICROPHONE) as page:
        yield page.context.browser


@pytest.fixture(scope="module")
def desktop(browser):
    page = browser.new_page()
    page.add_init_script(WATCH_MICROPHONE)
    return page


@pytest.fixture
def page(desktop, server):
    """The tests share a tab, because opening one takes longer than most of them."""
    errors = []

    def keep(error):
        errors.append(error)

    desktop.context.grant_permissions(["microphone"])
    desktop.goto(server.url)
    desktop.on("pageerror", keep)
    yield desktop
    desktop.remove_listener("pageerror", keep)
    desktop.unroute_all()
    assert not errors


@pytest.fixture
def clip(corpus):
    return corpus / "val0.wav"


@contextmanager
def frozen(server):
    server.send(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send(signal.SIGCONT)


@contextmanager
def other_site():
    """The address of a page on another port, which lists the test's empty folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}"
        finally:
            site.shutdown()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_status(page, text):
    expect(page.locator("#status")).to_contain_text(text, timeout=WAIT)


def expect_transcript(page, text):
    expect(page.locator("#transcript")).to_have_text(text, timeout=WAIT)


def expect_microphone_released(page):
    page.wait_for_function("tracks.length && tracks.every(track => track.readyState == 'ended')")
    expect(button(page, "Record")).to_be_visible()


def start_upload(page, path):
    with page.expect_request("**/transcribe"):
        page.set_input_files("#file", path)


def start_recording(page):
    button(page, "Record").click()
    expect_status(page, "Recording")


def finish_recording(page):
    page.wait_for_timeout(500)  # the length of the recording
    button(page, "Stop").click()
    expect_status(page, "Done.")


def reply_with_words(page, *words):
    """A barely trained model cannot be made to hear given words with given confidences."""
    words = [
        {"text": text, "confidence": confidence, "start": number / 4, "end": number / 4 + 0.1}
        for number, (text, confidence) in enumerate(words)
    ]
    page.route("**/transcribe", lambda route: route.fulfill(json={"status": "OK", "words": words}))


def test_the_same_file_chosen_again_is_sent_again(page, server, clip):
    for _ in range(2):
        start_upload(page, clip)
        expect_transcript(page, server.text)


def test_a_newer_file_aborts_the_older_request(page, server, corpus, clip):
    with frozen(server):
        start_upload(page, corpus / "noise/hiss.wav")
        with page.expect_event("requestfailed"):
            page.set_input_files("#file", clip)
        expect_status(page, "Transcribing")
    expect_transcript(page, server.text)
    expect(page.locator("#source")).to_have_text("val0.wav")


def test_a_recording_aborts_the_older_request(page, server, clip):
    with frozen(server):
        start_upload(page, clip)
        with page.expect_event("requestfailed"):
            start_recording(page)
    expect_status(page, "Recording")


@pytest.mark.parametrize("permission", ["slow", "between the clicks"])
def test_a_double_click_on_record_then_stop_releases_the_microphone(page, permission):
    page.evaluate(DELAY_PERMISSION)
    page.hover("#record")
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if count == 2 or permission != "slow":
            page.evaluate("grant()")
            expect_status(page, "Recording")
    finish_recording(page)
    expect_microphone_released(page)


def test_two_presses_during_the_permission_prompt_leave_no_microphone_on(page):
    page.evaluate(DELAY_PERMISSION)
    page.press("#record", "Enter")
    page.press("#record", "Enter")
    page.evaluate("grant()")
    page.wait_for_function("tracks.length == 2")
    finish_recording(page)
    expect_microphone_released(page)


@pytest.mark.parametrize("is_granted", [True, False])
@pytest.mark.parametrize("action", ["cancel", "choose a file"])
def test_moving_on_releases_the_microphone(page, server, clip, action, is_granted):
    if is_granted:
        start_recording(page)
    else:
        page.evaluate(DELAY_PERMISSION)
        button(page, "Record").click()
    if action == "cancel":
        button(page, "Cancel").click()
    else:
        page.set_input_files("#file", clip)
    page.evaluate("window.grant?.()")
    expect_microphone_released(page)
    expect_status(page, "Cancelled." if action == "cancel" else "Done.")
    expect_transcript(page, "" if action == "cancel" else server.text)


def test_a_recorder_that_fails_releases_the_microphone(page):
    page.evaluate("() => { MediaRecorder.prototype.start = () => { throw Error('no encoder') } }")
    button(page, "Record").click()
    expect_status(page, "no encoder")
    expect_microphone_released(page)


def test_each_result_names_its_source(page, server, clip):
    page.set_input_files("#file", clip)
    expect_transcript(page, server.text)
    expect(page.locator("#source")).to_have_text("val0.wav")
    start_recording(page)
    finish_recording(page)
    expect(page.locator("#source")).to_contain_text("Recording at")
    assert page.input_value("#file") == ""


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (0, "The file is empty."),
        (100, "cannot be read as audio"),
        (50_000_000, "The clip is too large. An upload may be 5 MB at most."),
    ],
)
def test_a_bad_file_gets_its_own_message(page, tmp_path, size, message):
    with open(tmp_path / "bad.wav", "wb") as file:
        file.truncate(size)
    page.set_input_files("#file", file.name)
    expect_status(page, message)
    expect(page.locator("#source")).to_have_text("bad.wav")
    expect(page.locator("#player")).to_be_hidden()


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (502, "<h1>Bad Gateway</h1>", "not a transcript (HTTP 502)"),
        (200, "null", "not a transcript (HTTP 200)"),
        (413, "<h1>Too Large</h1>", "The clip is too large."),
    ],
)
def test_a_reply_from_a_proxy_is_explained(page, clip, status, body, message):
    page.route("**/transcribe", lambda route: route.fulfill(status=status, body=body))
    page.set_input_files("#file", clip)
    expect_status(page, message)


def test_a_broken_connection_can_be_tried_again(page, server, clip):
    page.route("**/transcribe", lambda route: route.abort("connectionreset"), times=1)
    page.set_input_files("#file", clip)
    expect_status(page, "The connection broke, but the server is running.")
    button(page, "Try again").click()
    expect_transcript(page, server.text)


def test_a_recording_is_kept_however_often_it_is_tried_again_by_keyboard(page):
    held = []
    page.route("**/transcribe", lambda route: held.append(route))
    start_recording(page)
    page.wait_for_timeout(300)
    for attempt in range(3):  # Stop, and then "Try again" twice
        with page.expect_request("**/transcribe"):
            page.keyboard.press("Enter")
        if attempt:
            page.keyboard.press("Enter")  # an impatient user
        wait_until(lambda: page.evaluate("true") and held)
        held.pop().abort()
        expect(button(page, "Try again")).to_be_focused()
    assert page.evaluate("tracks.length") == 1
    page.evaluate("() => { navigator.mediaDevices.getUserMedia = () => Promise.reject(Error()) }")
    button(page, "Record").click()
    expect_status(page, "The microphone failed")
    page.unroute_all()
    page.keyboard.press("Enter")
    expect_status(page, "Done.")
    page.keyboard.press("Enter")
    expect_status(page, "Done.")
    expect(page.locator("#source")).to_contain_text("Recording at")


def test_a_key_held_on_record_starts_one_recording(page):
    page.focus("#record")
    for _ in range(3):
        page.keyboard.down("Enter")
        expect_status(page, "Recording")
    page.keyboard.up("Enter")
    assert page.evaluate("tracks.map(track => track.readyState)") == ["live"]


def test_a_file_that_is_cut_short_is_not_called_done(page, tmp_path):
    (tmp_path / "cut.wav").write_bytes(wav(2)[: 44 + 16_000])
    page.set_input_files("#file", tmp_path / "cut.wav")
    expect_status(page, "The upload is cut short, after 0.50 s.")
    expect(page.locator("#status")).not_to_contain_text("Done")
    expect(page.locator("#transcript")).not_to_be_empty()


def test_a_video_is_offered_and_transcribed(page, tmp_path):
    assert {"video/*", ".mkv", ".sph"} <= set(page.get_attribute("#file", "accept").split(","))
    media.encode_video(tmp_path / "talk.mp4", media.speech_like(1, 16_000), 16_000, 0)
    page.set_input_files("#file", tmp_path / "talk.mp4")
    expect_status(page, "Done.")
    expect(page.locator("#transcript")).not_to_be_empty()


def test_a_file_can_be_dropped_anywhere_on_the_page(page, server, clip):
    session = page.context.new_cdp_session(page)

    def drop(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 9, "y": 600, "data": data})

    for several in ([clip, clip.with_name("val1.wav")], [clip.parent]):
        drop(*several)
        expect_status(page, "Drop one file at a time.")
        drop(clip)
        expect_status(page, "Done.")
    expect_transcript(page, server.text)
    expect(page.locator("#source")).to_have_text("val0.wav")
    expect(page.locator(".dropping")).to_have_count(0)


def test_a_timer_runs_during_each_recording(browser, server):
    with closing(browser.new_page(permissions=["microphone"])) as page:
        page.clock.install(time=0)
        page.goto(server.url)
        page.clock.pause_at(600)
        for _ in range(2):
            start_recording(page)
            expect(page.get_by_role("timer")).to_have_text("0:00")
            page.clock.fast_forward(65_000)
            expect(page.get_by_role("timer")).to_have_text("1:05")
            button(page, "Cancel").click()
            expect(page.get_by_role("timer")).to_be_hidden()


def test_another_sites_page_can_neither_post_nor_open_the_websocket(page, server):
    send = """async url => {
      const body = new FormData();
      body.append("file", new Blob(["not audio"]), "a.wav");
      await fetch(`${url}/transcribe`, { method: "POST", body, mode: "no-cors" });
      const socket = new WebSocket(`ws${url.slice(4)}/stream`);
      return new Promise(end => socket.onopen = socket.onerror = event => end(event.type));
    }"""
    with other_site() as elsewhere:
        for address, expected in {server.url: (415, "open"), elsewhere: (403, "error")}.items():
            page.goto(address)
            with page.expect_response("**/transcribe") as reply:
                outcome = page.evaluate(send, server.url)
            assert (reply.value.status, outcome) == expected


def test_a_stopped_server_is_told_apart_from_a_deleted_file(
    page, uninterrupted, corpus, clip, tmp_path
):
    server = start_server(uninterrupted, corpus)
    page.goto(server.url)
    server.send(signal.SIGTERM)
    server.wait(143)
    page.set_input_files("#file", shutil.copy(clip, tmp_path))
    expect_status(page, "The server cannot be reached.")
    (tmp_path / clip.name).unlink()
    button(page, "Try again").click()
    expect_status(page, "The file cannot be opened.")


def test_a_server_that_hangs_is_reported_and_can_be_cancelled(browser, server, clip):
    with closing(browser.new_page()) as page:
        page.clock.install()
        page.goto(server.url)
        with frozen(server):
            start_upload(page, clip)
            page.clock.run_for(11_000)
            expect_status(page, "The server is not responding.")
            with page.expect_event("requestfailed", lambda sent: sent.method == "POST"):
                button(page, "Cancel").press("Enter")
            page.clock.run_for(60_000)
            expect_status(page, "Cancelled.")
        page.keyboard.press("Enter")  # the focus has moved to "Try again"
        expect_transcript(page, server.text)


def test_a_slow_transcript_is_not_called_a_hang(browser, server, clip):
    with closing(browser.new_page()) as page:
        held = []
        page.route("**/transcribe", lambda route: held.append(route))
        page.clock.install()
        page.goto(server.url)
        start_upload(page, clip)
        page.clock.run_for(4000)
        expect_status(page, "The server is running.")
        held[0].continue_()
        expect_transcript(page, server.text)
        page.clock.run_for(60_000)
        expect_status(page, "Done.")


def test_a_denied_microphone_gets_its_own_message(page):
    page.context.clear_permissions()
    page.context.grant_permissions([])  # which denies all others
    button(page, "Record").click()
    expect_status(page, "Access to the microphone was denied.")


def test_a_missing_microphone_gets_its_own_message(page):
    # The test microphone cannot be unplugged, so this is the error that Chromium gives with none.
    page.evaluate("""() => {
      const error = new DOMException("Requested device not found", "NotFoundError");
      navigator.mediaDevices.getUserMedia = () => Promise.reject(error);
    }""")
    button(page, "Record").click()
    expect_status(page, "No microphone was found.")


def test_an_insecure_origin_gets_its_own_message(page, server):
    html = requests.get(server.url).text
    # The route answers inside the browser, so the name is never looked up.
    page.route(
        "http://speech.test/", lambda route: route.fulfill(body=html, content_type="text/html")
    )
    page.goto("http://speech.test/")
    button(page, "Record").click()
    expect_status(page, "Browsers record only on HTTPS or localhost.")


def test_unsure_words_are_explained_and_can_be_reached_and_heard_by_keyboard(page, corpus):
    reply_with_words(page, ("ONE", 0.9), ("TWO", 0.599), ("THREE", 0.6))
    page.set_input_files("#file", corpus / "noise/hiss.wav")
    expect(page.locator("#transcript .unsure")).to_have_text(["TWO"])
    expect(page.get_by_text("less than 60% sure")).to_be_visible()
    expect(page.locator("#player")).to_be_visible()
    page.locator("#player").focus()
    for _ in range(10):  # the player has several tab stops
        if page.locator("#transcript :focus").count():
            break
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#details")).to_contain_text("TWO59% sure, 0.25 to 0.35 s")
    page.keyboard.press("Tab")
    expect(button(page, "Play word")).to_be_focused()
    page.keyboard.press("Enter")
    page.wait_for_function("player.played.length && player.paused")
    assert page.evaluate("player.played.start(0)") == pytest.approx(0.1, abs=0.01)
    assert not page.evaluate("player.ended")


def test_a_phone_shows_a_tapped_word_of_a_long_transcript(browser, server, clip, tmp_path):
    with closing(browser.new_page(**PHONE)) as page:
        page.goto(server.url)
        reply_with_words(page, ("UNSURE", 0.25), ("LONG" * 30, 0.9), *[("WORD", 0.9)] * 200)
        page.set_input_files("#file", shutil.copy(clip, tmp_path / f"{'name' * 40}.wav"))
        page.locator("#transcript .unsure").tap()
        expect(page.get_by_text("25% sure")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_right_to_left_words_and_arrow_keys_run_leftwards(page, clip):
    reply_with_words(page, ("שלום", 0.9), ("עולם", 0.3))
    page.set_input_files("#file", clip)
    first, second = button(page, "שלום"), button(page, "עולם")
    assert first.bounding_box()["x"] > second.bounding_box()["x"]
    first.press("ArrowLeft")
    expect(second).to_be_focused()


def test_markup_in_names_and_words_stays_text(page, clip):
    markup = "<i>a</i>&amp;"
    reply_with_words(page, (markup, 0.3))
    upload = {"name": markup, "mimeType": "audio/wav", "buffer": clip.read_bytes()}
    page.set_input_files("#file", upload)
    page.click("#transcript span")
    for place in ("#source", "#transcript", "#word"):
        expect(page.locator(place)).to_have_text(markup)
    assert page.locator("i").count() == 0
