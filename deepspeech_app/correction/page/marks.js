// The model's marks on a row's words, and putting its word in the place of the user's.

import {drawColumn} from "./shared.js";

// The marks, each with its range in `text`. Those that typing has touched since are left out.
export function marksIn(text, review) {
  if (!review) return [];
  const old = review.text, shortest = Math.min(old.length, text.length);
  let head = 0, tail = 0, at = 0;
  while (head < shortest && old[head] === text[head]) head++;
  while (tail < shortest - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  return review.marks.flatMap(mark => {
    const from = at + mark.before.length, to = at = from + mark.text.length;
    const isBefore = old === text || to < head, isAfter = from > old.length - tail;
    if (!isBefore && !isAfter) return [];
    const shift = isBefore ? 0 : text.length - old.length;
    const times = {start: review.start + mark.start, end: review.start + mark.end};
    return [{...mark, ...times, from: from + shift, to: to + shift}];
  });
}

export function drawMarks(text, marks, onpick) {
  const parts = [];
  let done = 0;
  for (const mark of marks) {
    const word = drawColumn(mark.column);
    word.firstChild.classList.toggle("doubtful", mark.isDoubtful);
    word.onclick = () => onpick(mark);
    parts.push(text.slice(done, mark.from) || (mark.text ? "" : " "), word);
    done = mark.to;
  }
  return marks.length ? [...parts, text.slice(done)] : [];
}

// The first of these marks at or after the caret, or else the first of all.
export const markFrom = (caret, marks) => marks.find(mark => mark.to >= caret) ?? marks[0];

// The range to replace and its new text. Punctuation round the user's word stays.
export function replacement(text, mark) {
  const {from, to, heard} = mark;
  if (!mark.text) {
    const space = /\s/.test(text) || !/\p{Lo}/u.test(heard) ? " " : "";
    return {from, to, text: from ? space + heard : heard + (text && space)};
  }
  if (!heard) return {from, to: to + (text[to] === " "), text: ""};
  const [, opening, closing] = mark.text.match(/^([^\P{P}'’]*).*?([^\P{P}'’]*)$/su);
  return {from, to, text: /\p{P}$|^\p{P}/u.test(heard) ? heard : opening + heard + closing};
}
