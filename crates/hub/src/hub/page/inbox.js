// @ts-check
// The live inbox: the questions, grouped by session.

import { Card, titleOf } from "./card.js";
import { call, confirmed, counted, inOrder, make, part, sentence, sessionLabel, tag, toast } from "./shared.js";

/**
 * @typedef {import("./card.js").Entry} Entry
 * @typedef {{ event: "asked", entry: Entry } | { event: "ended", digest: string, ending: string | null }} Update
 */

/** A group shows so many cards, and as many more on request. */
const CARDS_AT_ONCE = 10;
const MOST_NAMED = 8;

/** @type {Map<string, Group>} */
const groups = new Map();
/** The group of each question that waits, by its digest. @type {Map<string, Group>} */
const waiting = new Map();
let clockOffset = 0;
let isFresh = true;

class Group {
  /** By digest, oldest first. @type {Map<string, Entry>} */
  entries = new Map();
  /** @type {Map<string, Card>} */
  cards = new Map();
  room = CARDS_AT_ONCE;
  list = make("div", {});
  silence = Object.assign(tag("asked", "its proxy does not reply"), { hidden: true });
  #fold = make("button", { className: "plain", onclick: () => this.#toggle() });
  #denyAll = make("button", { className: "danger", onclick: () => this.#deny() }, "Deny all");
  #more = make("button", { onclick: () => this.#showMore() });
  #count = tag("");

  /**
   * @param {string} key
   * @param {Entry} first
   */
  constructor(key, { run, asker, workspace, context }) {
    this.key = key;
    this.run = run;
    this.name = sessionLabel(run, context.session.session_id);
    const title = make("h2", {}, ...inOrder(asker.split(" > ")[0]), make("small", {}, ...inOrder(` session ${this.name}${workspace ? `, in ${workspace}` : ""}`)));
    const heading = make("div", { className: "row" }, title, this.#count, this.silence, make("span", { className: "end" }), this.#fold, this.#denyAll);
    this.element = part("questions").appendChild(make("div", { className: "group", tabIndex: -1 }, heading, this.list, this.#more));
  }

  draw() {
    for (const [digest, entry] of this.entries) {
      if (this.cards.size >= this.room) break;
      if (this.cards.has(digest)) continue;
      const card = new Card(entry, () => this.#remove(card));
      this.cards.set(digest, card);
      this.list.append(card.element);
    }
    const unshown = this.entries.size - this.cards.size;
    this.#count.textContent = `${this.entries.size} waiting`;
    this.#fold.textContent = this.list.hidden ? "Show" : "Hide";
    this.#denyAll.hidden = this.entries.size < 2;
    Object.assign(this.#more, { hidden: !unshown || this.list.hidden, textContent: `Show more (${unshown} not shown)` });
    if (!this.entries.size && !this.list.hasChildNodes()) {
      groups.delete(this.key);
      this.element.remove();
    }
    part("nothing").hidden = groups.size > 0;
  }

  /**
   * @param {string} digest
   * @param {string} ending
   */
  end(digest, ending) {
    this.cards.get(digest)?.end(ending);
    [this.entries, this.cards, waiting].forEach((map) => map.delete(digest));
  }

  /** @param {Card} card */
  #remove({ element }) {
    if (!element.isConnected) return;
    const next = element.nextElementSibling ?? element.previousElementSibling;
    if (element.contains(document.activeElement) && next instanceof HTMLElement) next.focus({ preventScroll: true });
    element.remove();
    this.draw();
  }

  #toggle() {
    this.list.hidden = !this.list.hidden;
    this.draw();
  }

  #showMore() {
    this.room += CARDS_AT_ONCE;
    this.draw();
  }

  /** Only those that waited at the press are denied. */
  async #deny() {
    const entries = [...this.entries.values()];
    const named = [...entries.slice(0, MOST_NAMED).map(titleOf), ...(entries.length > MOST_NAMED ? [`and ${entries.length - MOST_NAMED} more`] : [])];
    if (!(await confirmed(`Deny ${counted(entries.length, "call")} of session ${this.name}?`, named, "Deny them"))) return;
    const deny = (/** @type {Entry} */ { id, digest }) => this.cards.get(digest)?.answer("deny") ?? call("approvals.answer", { id, digest, choice: "deny" });
    const results = await Promise.allSettled(entries.map(deny));
    const failed = entries.filter((_, index) => results[index].status === "rejected" || !results[index].value);
    const rest = failed.length ? ` NOT denied: ${failed.slice(0, MOST_NAMED).map(titleOf).join("; ")}` : "";
    toast(`Denied ${entries.length - failed.length} of ${counted(entries.length, "call")} of session ${this.name}.${rest}`);
  }
}

/** The next changes are all that waits. Cards that are still among it keep what was typed into them. */
export function restart() {
  isFresh = true;
}

export function hubIsBack() {
  groups.forEach(({ cards }) => cards.forEach((card) => card.hubIsBack()));
}

/** @param {{ time: string, updates: Update[] }} changes */
export function apply({ time, updates }) {
  clockOffset = Date.parse(time) - Date.now();
  const gone = new Set(isFresh ? waiting.keys() : []);
  isFresh = false;
  for (const update of updates) {
    if (update.event === "ended") {
      waiting.get(update.digest)?.end(update.digest, update.ending ?? "ended");
    } else if (!gone.delete(update.entry.digest)) {
      add(update.entry);
    }
  }
  gone.forEach((digest) => waiting.get(digest)?.end(digest, "ended"));
  groups.forEach((group) => group.draw());
  document.title = waiting.size ? `(${waiting.size}) Countersign` : "Countersign";
  Object.assign(part("count"), { textContent: waiting.size, hidden: !waiting.size });
  countDown();
}

/** @param {Entry} entry */
function add(entry) {
  const key = JSON.stringify([entry.run, entry.context.session.session_id]);
  const group = groups.get(key) ?? new Group(key, entry);
  groups.set(key, group);
  group.entries.set(entry.digest, entry);
  waiting.set(entry.digest, group);
  announce(entry, key);
}

/** A notification may show on a locked screen, so it has no arguments. @type {(entry: Entry, key: string) => void} */
function announce({ asker, context }, key) {
  if (!document.hidden || globalThis.Notification?.permission !== "granted") return;
  try {
    new Notification(`${asker} asks to use ${context.approval_context.display_tool_name}`, { tag: key, icon: "icon.svg" }).onclick = () => {
      location.hash = "#inbox";
      focus();
    };
  } catch (error) {
    // Browsers on phones take notifications only from a service worker.
    toast(`This browser shows no notifications for a page. ${sentence(error)}`);
  }
}

/** Marks the groups whose proxy is suspended or cut off. */
export async function refresh() {
  /** @type {{ run: string, replies: boolean }[]} */
  const proxies = waiting.size ? await call("proxies.list") : [];
  groups.forEach(({ run, silence }) => (silence.hidden = !proxies.some((proxy) => proxy.run === run && !proxy.replies)));
}

function countDown() {
  for (const time of part("questions").querySelectorAll("time")) {
    const seconds = Math.max(0, Math.floor((Date.parse(time.dateTime) - Date.now() - clockOffset) / 1000));
    const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
    const two = (/** @type {number} */ number) => String(number).padStart(2, "0");
    const left = `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(seconds % 60)} left`;
    if (time.textContent !== left) time.textContent = left;
    time.classList.toggle("soon", seconds < 30);
  }
}
setInterval(countDown, 500);
