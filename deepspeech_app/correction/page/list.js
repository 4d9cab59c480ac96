// The list of rows, and their order. Only those in view are drawn.

import {$, bdi, make} from "./shared.js";

const HEIGHT = 32; // as in page.css
const SIGNS = {checked: "✓", rejected: "✕"};

const isScored = row => row.suspicion !== null;
const ORDERS = {
  suspect: (a, b) => isScored(b) - isScored(a) || b.suspicion - a.suspicion
    || a.confidence - b.confidence || a.index - b.index,
  recording: (a, b) => a.recording - b.recording || a.start - b.start || a.index - b.index,
};

export class List {
  current = null;

  constructor(rows, onpick) {
    this.rows = [...rows];
    this.onpick = onpick;
    $("rows").style.height = `${HEIGHT * rows.length}px`;
    $("list").onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe($("list"));
  }

  // With `onlyAhead`, the rows up to the current one stay where they are.
  sort(onlyAhead = false) {
    const ahead = this.rows.splice(onlyAhead ? this.rows.indexOf(this.current) + 1 : 0);
    this.rows = this.rows.concat(ahead.sort(ORDERS[$("order").value]));
    this.draw();
  }

  beside(step) {
    return this.rows[this.rows.indexOf(this.current) + step];
  }

  // The next rows that have no verdict, going round the end.
  upcoming() {
    const at = this.rows.indexOf(this.current);
    const others = this.rows.slice(at + 1).concat(this.rows.slice(0, Math.max(at, 0)));
    return others.filter(row => row.state === "open");
  }

  reveal(row) {
    this.current = row;
    const list = $("list"), top = HEIGHT * this.rows.indexOf(row);
    const isInView = top >= list.scrollTop && top + 2 * HEIGHT <= list.scrollTop + list.clientHeight;
    if (!isInView) list.scrollTop = top - list.clientHeight / 3;
    this.draw();
  }

  draw() {
    const first = Math.floor($("list").scrollTop / HEIGHT);
    const shown = this.rows.slice(first, first + 2 + $("list").clientHeight / HEIGHT);
    $("rows").replaceChildren(...shown.map((row, number) => {
      const sign = make("span", {}, SIGNS[row.state] ?? (row.isEdited ? "✎" : ""));
      const item = make("div", {className: row.state}, sign, bdi(row.text.slice(0, 80)));
      item.onmousedown = event => {
        event.preventDefault(); // The text keeps the focus.
        this.onpick(row);
      };
      item.style.top = `${HEIGHT * (first + number)}px`;
      if (row === this.current) item.ariaCurrent = "true";
      return item;
    }));
  }
}
