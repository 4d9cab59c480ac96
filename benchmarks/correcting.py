"""How long the page for correcting takes to open on 10,000 scored rows, and to play the next one.

Usage: python -m benchmarks.correcting MODEL CLIP

The rows are segments of a two-hour video, whose sound is the clip again and again. The first launch
has to decode all of it, for an index. The second finds that in the cache, as it would after the
command that scored the rows. Each has a new output.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import av
import numpy as np

from deepspeech_app.audio.decode import read_audio
from deepspeech_app.clip import Clip
from tests.support.browser import browser_page
from tests.support.runs import write_lines

ROWS = 10_000
SECONDS = 7200
RATE = 16_000
# The milliseconds from each key to the sound that follows it.
WATCH = """
const play = Audio.prototype.play; let pressed; window.waits = [];
addEventListener("keydown", () => pressed = performance.now(), true);
Audio.prototype.play = function () {
  return play.call(this).then(() => waits.push(performance.now() - pressed));
};
"""


def write_video(path: Path, clip: str) -> None:
    sound = np.resize(read_audio(Clip(clip), RATE), 10 * RATE)[None]
    with av.open(path, "w") as file:
        picture = file.add_stream("mpeg4", rate=1, width=64, height=64)
        track = file.add_stream("aac", rate=RATE, layout="mono", options={"aac_coder": "fast"})
        for second in range(SECONDS):
            file.mux(picture.encode(av.VideoFrame(64, 64, "yuv420p")))
            part = sound[:, second % 10 * RATE :][:, :RATE]
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(part), "fltp", "mono")
            frame.sample_rate = RATE
            file.mux(track.encode(frame))
        file.mux(picture.encode() + track.encode())


def main() -> None:
    model, clip = sys.argv[1:]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        write_video(Path(folder, "video.mp4"), clip)
        rows = [
            {"audio_filepath": "video.mp4", "offset": round(0.7 * number, 1), "duration": 8}
            | {"text": "some words " * 8, "hypothesis": "", "suspicion": rng.normal()}
            for number in range(ROWS)
        ]
        manifest = write_lines(Path(folder, "rows.jsonl"), rows)
        command = [sys.executable, "-m", "deepspeech_app", "correct", f"model.model_path={model}"]
        command += [f"manifest={manifest}", "port=0"]
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        for name in ("first", "second"):
            print(f"The {name} launch:")
            launch([*command, f"output={folder}/{name}.jsonl"])


def launch(command: list[str]) -> None:
    with browser_page() as page:
        started = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            address = next(
                found[0] for line in server.stderr if (found := re.search("http.*", line))
            )
            print(f"The command gives its address after {time.perf_counter() - started:.1f} s.")
            try:
                measure(page, address)
            finally:
                server.terminate()


def measure(page, address: str) -> None:
    page.add_init_script(WATCH)
    started = time.perf_counter()
    page.goto(address)
    page.locator("#end").wait_for()
    print(f"The page shows its first row and waveform after {time.perf_counter() - started:.2f} s.")
    page.locator("#marks .column").first.wait_for(timeout=120_000)
    for count in range(1, 16):
        time.sleep(1.5)
        page.keyboard.press("Enter")
        page.wait_for_function(f"() => waits.length >= {count}")
    waits = page.evaluate("waits")
    print(f"The next row plays after {median(waits):.0f} ms, and {max(waits):.0f} at most.")


if __name__ == "__main__":
    main()
