// What the report and the page for correcting share: helpers, the marks of words, and the player.

export const $ = id => document.getElementById(id);

// Users' text enters the page only as text nodes.
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) element.append(child);
  return element;
}
export const bdi = text => make("bdi", {}, text);
export const number = count => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function clock(seconds) {
  const hundredths = Math.round(100 * seconds), minutes = Math.floor(hundredths / 6000);
  const rest = (hundredths % 6000 / 100).toFixed(2).padStart(5, "0");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

const RIGHT_TO_LEFT =
  /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

export function direction(text) {
  const letters = text.match(/\p{L}/gu);
  if (!letters) return "";
  const count = letters.filter(letter => RIGHT_TO_LEFT.test(letter)).length;
  return 2 * count > letters.length ? "rtl" : "ltr";
}

// A column is a correct word, or the pieces to show of the reference's word, those of the
// hypothesis's, and the reference's word as it is spelled.
export const wordsOf = column =>
  Array.isArray(column) ? column.slice(0, 2).map(side => side.join("")) : [column, column];

export function kindOf(column) {
  const [ref, hyp] = wordsOf(column);
  return !Array.isArray(column) ? "correct" : ref && hyp ? "wrong" : ref ? "missing" : "extra";
}

function drawWord(tag, pieces) {
  const word = pieces.join("");
  if (!word.trim()) return make(tag, {}, word ? make("i", {}, "space") : "—");
  // Some browsers do not join Arabic letters across elements.
  if (/\p{Script=Arabic}/u.test(word)) pieces = [word];
  const marked = pieces.map((piece, at) => at % 2 && piece ? make("mark", {}, piece) : piece);
  return make(tag, {dir: "auto"}, marked);
}

export function drawColumn(column) {
  const kind = kindOf(column), [ref, hyp] = wordsOf(column);
  const content = kind === "correct" ? bdi(ref)
    : [drawWord("del", column[0]), drawWord("ins", column[1])];
  const box = make("span", {className: `column ${kind}`}, content);
  if (kind !== "correct") box.dataset.reference = column[2];
  return make("span", {className: direction(ref || hyp)}, box);
}

// Plays one sound at a time, or a part of it. `onchange` is called when it starts, stops or fails.
export class Player {
  #end = Infinity;
  #timer;

  constructor(onchange, properties = {}) {
    this.audio = make("audio", properties);
    this.audio.onplay = this.audio.onpause = this.audio.onerror = () => onchange(this);
    this.audio.onplaying = this.audio.onratechange = () => this.#pauseAtEnd();
  }

  get isPlaying() { return !this.audio.paused && !this.audio.error; }

  load(source) {
    this.audio.src = source;
  }

  // From a second, or from where it is.
  play(start = null, end = Infinity) {
    if (start !== null) this.audio.currentTime = start;
    this.#end = end;
    this.audio.play().catch(() => {}); // Another sound interrupted this one, or onerror reports it.
    this.#pauseAtEnd();
  }

  pause() {
    this.audio.pause();
  }

  // The timeupdate event comes too seldom to stop at a word's end.
  #pauseAtEnd() {
    clearTimeout(this.#timer);
    if (this.audio.paused || this.#end === Infinity) return;
    const left = (this.#end - this.audio.currentTime) / this.audio.playbackRate;
    if (left <= 0.005) this.pause();
    else this.#timer = setTimeout(() => this.#pauseAtEnd(), 1000 * left);
  }
}
