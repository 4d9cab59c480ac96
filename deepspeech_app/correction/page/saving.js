// Getting edits to the server. Until one is on its disk, the browser keeps it too.

const TYPING_MS = 400, RETRY_MS = 1500;
const PREFIX = `unsaved ${location.pathname} `;

export const editOf = ({text, start, end, state}) => ({text, start, end, state});
export const isSame = (a, b) => JSON.stringify(editOf(a)) === JSON.stringify(editOf(b));
export const post = (path, body) => fetch(path, {method: "POST", body: JSON.stringify(body)});

export class Saver {
  #waiting = new Set();
  #sent = new Map(); // For each row, the edits that got no good answer. One may have arrived.
  #timer;
  #isBusy = false;
  conflicts = new Map(); // For each row that was changed elsewhere, what the server has.
  failure = null;

  // `onchange` is called whenever there is something new to show, with the row if it was saved.
  constructor(rows, onchange) {
    this.onchange = onchange;
    for (const row of rows) {
      const kept = stored(storage => storage.getItem(PREFIX + row.id));
      if (kept) this.save(Object.assign(row, JSON.parse(kept)));
    }
    addEventListener("beforeunload", event => this.isUnsaved() && event.preventDefault());
  }

  isUnsaved(row) {
    return row ? this.#waiting.has(row) : this.#waiting.size > 0;
  }

  save(row, isTyping = false) {
    this.#waiting.add(row);
    this.#keep(row);
    this.#sendAfter(isTyping ? TYPING_MS : 0);
  }

  resolve(row, keepsMine) {
    const theirs = this.conflicts.get(row);
    this.conflicts.delete(row);
    Object.assign(row, keepsMine ? {version: theirs.version} : theirs);
    this.save(row);
  }

  #keep(row) {
    const kept = JSON.stringify({...editOf(row), version: row.version});
    stored(storage => storage.setItem(PREFIX + row.id, kept));
  }

  #sendAfter(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#sendNext(), milliseconds);
  }

  async #sendNext() {
    const row = [...this.#waiting].find(each => !this.conflicts.has(each));
    if (!row || this.#isBusy) return this.onchange();
    this.#isBusy = true;
    try {
      await this.#send(row);
      this.failure = null;
    } catch (error) {
      this.failure = error instanceof TypeError
        ? "The server does not answer. Repeat its command, and keep this page open." : error.message;
    }
    this.#isBusy = false;
    this.#sendAfter(this.failure ? RETRY_MS : 0);
    this.onchange(this.isUnsaved(row) ? null : row);
  }

  async #send(row) {
    const edit = editOf(row), earlier = this.#sent.get(row) ?? [];
    this.#sent.set(row, [...earlier, edit]);
    const response = await post(`rows/${row.id}`, {...edit, version: row.version});
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error);
    this.#sent.delete(row);
    if (!response.ok && !earlier.some(each => isSame(each, answer))) {
      return this.conflicts.set(row, answer);
    }
    row.version = answer.version;
    if (!response.ok || !isSame(row, edit)) return this.#keep(row); // It is sent again.
    row.isEdited = answer.isEdited;
    this.#waiting.delete(row);
    stored(storage => storage.removeItem(PREFIX + row.id));
  }
}

// A browser may refuse its storage. The warning on leaving the page then still guards an edit.
function stored(work) {
  try {
    return work(localStorage);
  } catch {
    return null;
  }
}
