// A row's sound, with the edges of its segment. Times are seconds in the recording.

import {$, clock} from "./shared.js";

const RATE = 16000, HEADER_BYTES = 44, SHORTEST = 0.1;
const STEPS = {ArrowLeft: -0.05, ArrowRight: 0.05, ArrowDown: -0.05, ArrowUp: 0.05};

export async function fetchSound(row) {
  const response = await fetch(`rows/${row.id}/audio`);
  if (!response.ok) throw new Error((await response.json()).error);
  const bytes = await response.arrayBuffer(), samples = new Int16Array(bytes, HEADER_BYTES);
  const start = Number(response.headers.get("X-Start"));
  const url = URL.createObjectURL(new Blob([bytes], {type: "audio/wav"}));
  return {url, samples, start, end: start + samples.length / RATE};
}

export class Waveform {
  #row;
  #sound;
  #canvas = $("wave").querySelector("canvas");

  // `onmove` gets the name of an edge and its new time, and `onpick` the time that was clicked.
  constructor(onmove, onpick) {
    for (const name of ["start", "end"]) this.#makeMovable(name, onmove);
    this.#canvas.onclick = event => this.#sound && onpick(this.#timeAt(event));
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
  }

  show(row, sound) {
    this.#row = row;
    this.#sound = sound;
    this.#draw();
  }

  showPlayhead(time) {
    if (this.#sound) $("playhead").style.left = this.#placeOf(time);
  }

  #placeOf(time) {
    const {start, end} = this.#sound;
    return `${100 * Math.min(1, Math.max(0, (time - start) / (end - start)))}%`;
  }

  #timeAt(event) {
    const box = this.#canvas.getBoundingClientRect(), {start, end} = this.#sound;
    return start + (end - start) * (event.clientX - box.left) / box.width;
  }

  #within(name, time) {
    const [low, high] = name === "start"
      ? [this.#sound.start, this.#row.end - SHORTEST] : [this.#row.start + SHORTEST, this.#sound.end];
    return Math.floor(1000 * Math.max(low, Math.min(high, time)) + 1e-6) / 1000;
  }

  #makeMovable(name, onmove) {
    const edge = $(name);
    edge.onpointerdown = event => edge.setPointerCapture(event.pointerId);
    edge.onpointermove = event => {
      if (!edge.hasPointerCapture(event.pointerId)) return;
      this.#draw({...this.#row, [name]: this.#within(name, this.#timeAt(event))});
      edge.onpointerup = last => {
        edge.onpointerup = null;
        onmove(name, this.#within(name, this.#timeAt(last)));
      };
    };
    edge.onkeydown = event => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      onmove(name, this.#within(name, this.#row[name] + STEPS[event.key]));
    };
  }

  #draw(segment = this.#row) {
    const canvas = this.#canvas, sound = this.#sound;
    const width = canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    const height = canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    for (const name of ["start", "end"]) {
      $(name).hidden = !sound || segment.isPacked;
      if (!sound) continue;
      $(name).style.left = this.#placeOf(segment[name]);
      Object.assign($(name), {
        ariaValueMin: sound.start, ariaValueMax: sound.end,
        ariaValueNow: segment[name], ariaValueText: clock(segment[name]),
      });
    }
    if (!sound) return;
    const context = canvas.getContext("2d"), perColumn = sound.samples.length / width;
    for (let x = 0; x < width; x++) {
      let peak = 0;
      for (const sample of sound.samples.subarray(x * perColumn, (x + 1) * perColumn + 1)) {
        peak = Math.max(peak, Math.abs(sample));
      }
      const time = sound.start + x * perColumn / RATE, size = Math.max(1, height * peak / 32768);
      context.fillStyle = segment.start <= time && time <= segment.end ? "#0b5cc4" : "#c4cbd3";
      context.fillRect(x, (height - size) / 2, 1, size);
    }
  }
}
