// The page for correcting: one row at a time, and all that a key or a button does to it.

import {List} from "./list.js";
import {drawMarks, markFrom, marksIn, replacement} from "./marks.js";
import {Saver, editOf, isSame, post} from "./saving.js";
import {$, Player, bdi, clock, direction, make, number} from "./shared.js";
import {Waveform, fetchSound} from "./waveform.js";

const SLOW = 0.65, WORD_MARGIN = 0.12, AHEAD = 2, SCORES_MS = 1500;

const getJson = async path => (await fetch(path)).json();
const data = await getJson("rows"), rows = data.rows, box = $("text");
rows.forEach((row, index) => row.index = index);

let row, sound, review, isFinished = false;
let isTouched = Boolean(data.place.id); // Until then, the page follows the most suspect row.
const history = []; // Each row as it was before a change, for Undo.
const sounds = new Map(), reviews = new Map();
const list = new List(rows, open);
const player = new Player(showPlayer);
const waveform = new Waveform(moveEdge, time => play(time, time < row.end ? row.end : sound.end));
const saver = new Saver(rows, afterSaving);

// Opening a row

function open(next, plays = true) {
  row = next;
  sound = review = null;
  player.pause();
  $("problem").hidden = true;
  list.reveal(row);
  showRow();
  box.setSelectionRange(0, 0);
  box.focus({preventScroll: true});
  loadSound(plays);
  loadReview();
  refresh();
  if (isTouched) post("place", {id: row.id, order: $("order").value}).catch(() => {});
}

function soundOf(wanted) {
  if (!sounds.has(wanted)) sounds.set(wanted, fetchSound(wanted));
  return sounds.get(wanted);
}

function forgetSound(old) {
  sounds.get(old)?.then(({url}) => url === sound?.url || URL.revokeObjectURL(url), () => {});
  sounds.delete(old);
}

async function loadSound(plays) {
  const wanted = row, ahead = list.upcoming().slice(0, AHEAD);
  try {
    const found = await soundOf(wanted);
    if (row !== wanted) return;
    sound = found;
    player.load(sound.url);
    waveform.show(row, sound);
    if (plays) replay();
  } catch (error) {
    sounds.delete(wanted);
    if (row === wanted) showProblem(`The audio cannot be read: ${error.message}`);
  }
  for (const old of sounds.keys()) if (old !== row && !ahead.includes(old)) forgetSound(old);
  for (const each of ahead) soundOf(each).catch(() => sounds.delete(each));
}

function reviewOf(wanted) {
  const key = JSON.stringify([wanted.text, wanted.start, wanted.end]);
  if (reviews.get(wanted)?.key !== key) {
    const found = getJson(`rows/${wanted.id}/review`).catch(() => ({}));
    reviews.set(wanted, {key, found});
    found.then(({marks}) => marks || reviews.delete(wanted));
  }
  return reviews.get(wanted).found;
}

// A browser has few connections to a server, and saving must not wait behind the model.
let reviewing = Promise.resolve();

function loadReview() {
  const wanted = row;
  reviewing = reviewing.then(async () => {
    if (row !== wanted || saver.isUnsaved(row)) return;
    const found = await reviewOf(wanted);
    if (row !== wanted) return;
    review = found.marks ? found : null;
    showMarks();
    const [next] = list.upcoming();
    if (next && !saver.isUnsaved(next)) await reviewOf(next);
  });
}

// Another tab may have changed the row.
async function refresh() {
  const wanted = row, found = await getJson(`rows/${row.id}`).catch(() => ({}));
  if (saver.isUnsaved(wanted) || !(found.version > wanted.version)) return;
  Object.assign(wanted, found);
  if (row !== wanted) return;
  showRow();
  loadReview();
}

// Showing it

function showRow() {
  if (box.value !== row.text) box.value = row.text; // Or an input method would lose its place.
  box.dir = $("marks").dir = direction(row.text) || "auto";
  const open = row.isDraft ? "A model's draft" : "Not checked";
  $("state").textContent = {open, checked: "Checked", rejected: "Rejected"}[row.state];
  const speaker = row.speaker ? [" · ", bdi(row.speaker)] : [];
  const place = ` · ${clock(row.start)} to ${clock(row.end)} · line ${row.line}`;
  $("facts").replaceChildren(make("bdi", {dir: "ltr"}, row.name), place, ...speaker);
  waveform.show(row, sound);
  showMarks();
  showProgress();
  list.draw();
}

function showMarks() {
  $("marks").replaceChildren(...drawMarks(row.text, marksIn(row.text, review), pickWord));
}

function showProgress() {
  const checked = rows.filter(each => each.state === "checked");
  const minutes = checked.reduce((sum, each) => sum + each.end - each.start, 0) / 60;
  const unscored = rows.filter(each => each.suspicion === null).length;
  $("progress").textContent =
    `${number(checked.length)} of ${number(rows.length)} checked, ${minutes.toFixed(1)} min`
    + (unscored ? ` · ranking ${number(unscored)} more` : "");
}

function showSaving() {
  const [conflict] = saver.conflicts;
  const failure = conflict ? "A row was changed in another tab." : saver.failure;
  $("status").textContent = failure ? `Not saved. ${failure}` : saver.isUnsaved() ? "Saving…" : "Saved";
  $("status").className = failure ? "failed" : "";
  $("conflict").hidden = !conflict;
  if (!conflict) return;
  const [mine, theirs] = conflict;
  const describe = edit => `${edit.text} (${clock(edit.start)} to ${clock(edit.end)}, ${edit.state})`;
  $("conflict-row").textContent = `Line ${mine.line} was changed in another tab too.`;
  $("mine").textContent = describe(mine);
  $("theirs").textContent = describe(theirs);
  for (const [id, keepsMine] of [["keep-mine", true], ["take-theirs", false]]) {
    $(id).onclick = () => {
      saver.resolve(mine, keepsMine);
      open(mine, false);
      showSaving();
    };
  }
}

function showProblem(text) {
  Object.assign($("problem"), {textContent: text, hidden: false});
}

function showPlayer() {
  $("play").firstChild.textContent = player.isPlaying ? "Pause" : "Play";
  (function follow() {
    if (sound) waveform.showPlayhead(sound.start + player.audio.currentTime);
    if (player.isPlaying) requestAnimationFrame(follow);
  })();
}

// Changing it

function change(values, kind) {
  const last = history.at(-1), isGradual = kind !== "verdict";
  if (isSame(row, {...row, ...values})) return;
  const goesOn = isGradual && last?.row === row && last.kind === kind;
  if (!goesOn) history.push({row, kind, edit: editOf(row)});
  Object.assign(row, values);
  saver.save(row, isGradual);
  showRow();
  showSaving();
}

function afterSaving(saved) {
  showSaving();
  list.draw();
  if (saved === row) loadReview();
}

function moveEdge(name, time) {
  change({[name]: time, state: "open"}, "edge");
  sounds.delete(row); // The next visit has room round the new edges.
  if (name === "start") play(row.start, row.end);
  else play(Math.max(row.start, row.end - 1), row.end);
}

function decide(state) {
  if (state === "checked" && !row.text.trim()) {
    return showProblem("There is no text. Type what is said, or reject the row.");
  }
  change({state}, "verdict");
  const [next] = list.upcoming();
  if (next) return open(next);
  player.pause();
  showProblem("No row is left to check. Press Finish.");
}

function undo() {
  const last = history.pop();
  if (!last) return;
  saver.save(Object.assign(last.row, last.edit));
  open(last.row, false);
  showSaving();
}

function insert(text, from = box.selectionStart, to = box.selectionEnd) {
  box.focus();
  box.setSelectionRange(from, to);
  document.execCommand(text ? "insertText" : "delete", false, text); // Ctrl+Z can undo this.
}

function takeModelsWord() {
  const differing = marksIn(row.text, review).filter(mark => mark.heard !== null);
  const mark = markFrom(box.selectionStart + (box.selectionEnd > box.selectionStart), differing);
  if (!mark) return;
  const {text, from, to} = replacement(row.text, mark);
  insert(text, from, to);
}

// Playing it

function play(start, end) {
  if (sound) player.play(start === null ? null : Math.max(0, start - sound.start), end - sound.start);
}

function replay() {
  play(row.start, row.end);
}

function playOrPause() {
  if (!sound) return loadSound(true);
  if (player.isPlaying) return player.pause();
  const time = sound.start + player.audio.currentTime;
  play(row.start <= time && time < row.end - 0.05 ? null : row.start, row.end);
}

function toggleSlow() {
  const rate = player.audio.playbackRate === 1 ? SLOW : 1;
  player.audio.playbackRate = player.audio.defaultPlaybackRate = rate;
  $("slow").ariaPressed = rate !== 1;
}

function pickWord(mark) {
  box.focus();
  box.setSelectionRange(mark.from, mark.to);
  play(mark.start - WORD_MARGIN, mark.end + WORD_MARGIN);
}

function goToNextDoubt() {
  const marks = marksIn(row.text, review).filter(mark => mark.isDoubtful || mark.heard !== null);
  const mark = markFrom(box.selectionEnd + 1, marks);
  if (mark) pickWord(mark);
}

// Keys and buttons. None is Alt with a letter, which types letters on many keyboards.

const step = by => () => list.beside(by) && open(list.beside(by));
const ACTIONS = [
  ["accept", "Accept", "Enter", () => decide("checked")],
  ["reject", "Reject", "Ctrl+D", () => decide("rejected")],
  ["undo", "Undo", "Ctrl+U", undo],
  ["play", "Play", "Esc", playOrPause],
  ["replay", "Replay", "Ctrl+B", replay],
  ["slow", "Slow", "Ctrl+S", toggleSlow],
  ["doubt", "Next doubt", "Ctrl+G", goToNextDoubt],
  ["take", "Model's word", "Ctrl+M", takeModelsWord],
  ["previous", "Previous", "PageUp", step(-1)],
  ["next", "Next", "PageDown", step(1)],
];

function keyName(event) {
  if (!event.ctrlKey) return event.key === "Escape" ? "Esc" : event.key;
  const letter = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "");
  return `Ctrl+${letter.toUpperCase()}`;
}

function onKey(event) {
  const isComposing = event.isComposing || event.keyCode === 229; // Safari gives only the second.
  if (isComposing || event.altKey || event.metaKey) return;
  const name = keyName(event), action = ACTIONS.find(([, , key]) => key === name);
  const isForAControl = event.target.matches("button, select") && !event.ctrlKey && name !== "Esc";
  if (!action || isForAControl) return;
  event.preventDefault();
  // A key that is held down must not accept rows that nobody has heard.
  if (!event.repeat || name.startsWith("Page")) action[3]();
}

function drawButton(properties, ...children) {
  const button = make("button", properties, ...children);
  button.onmousedown = event => event.preventDefault(); // The text keeps the focus and its caret.
  return button;
}

async function finish() {
  if (saver.isUnsaved()) return showProblem("Not all is saved yet, so this page stays open.");
  await post("finish", {}).catch(() => {});
  player.pause();
  removeEventListener("keydown", onKey);
  const text = "All is saved. The terminal has the command that trains on it.";
  isFinished = true;
  // Hidden and not removed, since answers may still be on their way to them.
  for (const part of document.body.children) part.style.display = "none";
  document.body.append(make("main", {}, make("p", {}, text)));
}

async function followScores() {
  while (rows.some(each => each.suspicion === null) && !isFinished) {
    await new Promise(resolve => setTimeout(resolve, SCORES_MS));
    const {scores} = await getJson("scores").catch(() => ({}));
    if (scores?.length !== rows.length || isFinished) continue;
    rows.forEach(each => each.suspicion = scores[each.index]);
    list.sort(isTouched);
    const first = list.rows.find(each => each.state === "open");
    if (!isTouched && first && first !== row) open(first, false);
    showProgress();
  }
}

function drawLetters({letters}) {
  const isDrawn = $("letters").textContent === letters.map(([, shown]) => shown).join("");
  if (isDrawn) return; // a button may have the focus
  $("letters").replaceChildren(...letters.map(([letter, shown]) =>
    drawButton({onclick: () => insert(letter)}, shown)));
}

document.title = `Correcting ${data.title}`;
$("title").textContent = data.title;
$("actions").append(...ACTIONS.map(([id, label, key, onclick]) =>
  drawButton({id, onclick}, label, make("kbd", {}, key))));
drawLetters(data);
getJson("letters").then(drawLetters, () => {}); // with the model's, once it has loaded
$("order").value = data.place.order === "recording" ? "recording" : "suspect";
$("order").onchange = () => {
  list.sort();
  open(list.rows.find(each => each.state === "open") ?? row, false);
};
$("finish").onclick = finish;
for (const edge of [$("start"), $("end")]) edge.onlostpointercapture = () => box.focus();
box.oninput = () => change({text: box.value.replace(/[\r\n]+/g, " "), state: "open"}, "text");
for (const kind of ["keydown", "pointerdown", "input"]) {
  addEventListener(kind, () => isTouched = true, true);
}
addEventListener("keydown", onKey);
addEventListener("focus", () => isFinished || refresh());

list.sort();
const last = rows.find(each => each.id === data.place.id);
open(last ?? list.rows.find(each => each.state === "open") ?? list.rows[0], false);
showSaving();
followScores();
