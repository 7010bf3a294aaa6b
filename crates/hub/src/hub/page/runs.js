// @ts-check
// The auditor's views: a search over all runs, one run's report, and one call's whole life.

import { fate, figures, span } from "./figures.js";
import { brief, call, code, emptiness, inOrder, make, printable, reconcile, sentence, tag, toast, when } from "./shared.js";

/**
 * @typedef {{ run: string, state: string, verification: string, partial: boolean, user: string | null, machine: string | null, started: string | null, command: string[], outcomes: Record<string, number> }} Run
 * @typedef {{ run: string, id: string, time: string, tool: string, subject: string | null, outcome: string, session: string | null, approver: string | null } & Record<string, any>} Call
 * @typedef {import("./app.js").View} View
 */

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
const FIELDS = ["text", "outcome", "days", "path", "host", "by"];
const OUTCOMES = ["allowed", "asked", "approved", "denied", "cancelled", "expired", "unasked"];
/** The latest search, which the other views lead back to. */
let lastSearch = "#runs";

/** @param {URLSearchParams} filters */
const addressOf = (filters) => {
  const query = new URLSearchParams([...filters].filter(([, value]) => value)).toString();
  return query ? `#runs?${query}` : "#runs";
};

/** @param {Run} summary */
function runCard({ run, state, verification, partial, user, machine, started, command, outcomes }) {
  const standing = verification === "unchecked" || (state === "running" && verification === "unsealed") ? state : verification;
  const counts = Object.entries(outcomes).map(([name, count]) => tag(name, `${count}${partial ? "+" : ""} ${name}`));
  return make(
    "a",
    { className: "card", href: `#runs/${encodeURIComponent(run)}` },
    make("div", { className: "row" }, make("h3", {}, when(started) || run), Boolean(user) && make("span", { className: "faint" }, brief(`${user} on ${machine}`)), tag(`end ${standing}`, standing)),
    make("p", { className: "faint" }, code(brief(command.join(" ")))),
    make("div", { className: "row" }, ...counts, partial && "Only the intact part is counted."),
  );
}

/** @param {Call} found */
function callCard({ run, id, time, tool, subject, outcome, session, approver }) {
  return make(
    "a",
    { className: "card", href: `#runs/${encodeURIComponent(run)}/${encodeURIComponent(id)}` },
    make("div", { className: "row" }, make("h3", {}, brief(tool)), tag(`end ${outcome}`, fate(outcome))),
    make("p", {}, code(brief(subject ?? "", 240))),
    make("p", { className: "faint" }, ...inOrder(printable([when(time), session, approver && `answered by ${approver}`].filter(Boolean).join(", ")))),
  );
}

/**
 * A list that is newest first. A refresh keeps the older pages that were asked for.
 * @template Item
 * @param {(last?: Item) => Promise<[Item[], boolean]>} fetchPage
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => HTMLElement} render
 * @param {HTMLElement} nothing
 * @returns {View}
 */
function paged(fetchPage, keyOf, render, nothing) {
  /** @type {Item[]} */
  let items = [];
  const [list, older] = [make("div", { tabIndex: -1 }), make("button", { hidden: true }, "Show older")];
  const draw = (/** @type {Item[]} */ all, /** @type {boolean} */ more) => {
    items = all;
    reconcile(list, items, render);
    [older.hidden, nothing.hidden] = [!more, items.length > 0];
  };
  older.onclick = () => {
    const known = items;
    fetchPage(known.at(-1)).then(([page, more]) => draw([...known, ...page], more), (error) => toast(sentence(error)));
  };
  const refresh = async () => {
    const [page, more] = await fetchPage();
    const place = more ? items.findIndex((item) => keyOf(item) === keyOf(page[page.length - 1])) : -1;
    const rest = place < 0 ? [] : items.slice(place + 1);
    draw([...page, ...rest], rest.length ? !older.hidden : more);
  };
  nothing.hidden = true;
  return { element: make("div", {}, list, older, nothing), refresh };
}

/** @param {URLSearchParams} filters */
function searchForm(filters) {
  /** @type {(name: string, label: string, placeholder: string) => HTMLElement} */
  const field = (name, label, placeholder) => make("label", { className: name }, label, make("input", { name, id: `filter-${name}`, type: "search", placeholder, value: filters.get(name) ?? "" }));
  /** @type {(name: string, label: string, options: string[][]) => HTMLElement} */
  const picker = (name, label, options) => {
    const entries = options.map(([value, text]) => make("option", { value, selected: value === filters.get(name) }, text));
    return make("label", {}, label, make("select", { name, id: `filter-${name}`, onchange: () => form.requestSubmit() }, ...entries));
  };
  const exact = make("div", { className: "fields" }, field("path", "Path", "src/main.rs"), field("host", "Host", "example.com"), field("by", "Approver", "a name"));
  /** @type {HTMLFormElement} */
  const form = make(
    "form",
    { className: "card", role: "search" },
    make(
      "div",
      { className: "fields" },
      field("text", "Search all runs", "A command, path, host or name"),
      picker("outcome", "Outcome", [["", "any"], ...OUTCOMES.map((name) => [name, name])]),
      picker("days", "Time", [["", "ever"], ["1", "last day"], ["7", "last week"], ["30", "last month"]]),
      make("button", { className: "primary", id: "filter-submit" }, "Search"),
    ),
    make("details", { open: ["path", "host", "by"].some((name) => filters.has(name)) }, make("summary", {}, "By exact path, host or approver"), exact),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = addressOf(new URLSearchParams(FIELDS.map((name) => [name, String(new FormData(form).get(name)).trim()])));
  };
  return form;
}

/**
 * @param {URLSearchParams} filters
 * @returns {View}
 */
export function search(filters) {
  const { days, ...given } = Object.fromEntries(FIELDS.map((name) => [name, filters.get(name) || undefined]));
  const question = () => ({ ...given, since: Number(days) > 0 ? new Date(Date.now() - Number(days) * 86_400_000).toISOString() : undefined });
  const hasFilter = FIELDS.some((name) => filters.get(name));
  const findCalls = (/** @type {Call | undefined} */ last) => call("calls.search", { ...question(), after: last?.id }).then(({ calls, more }) => /** @type {[Call[], boolean]} */ ([calls, more]));
  const findRuns = (/** @type {Run | undefined} */ last) => call("runs.list", { before: last?.run }).then(({ runs, more }) => /** @type {[Run[], boolean]} */ ([runs, more]));
  const list = hasFilter
    ? paged(findCalls, ({ id }) => id, callCard, emptiness("No call matches.", "Every word must be somewhere in a call."))
    : paged(findRuns, ({ run }) => run, runCard, emptiness("There are no runs yet.", "Each proxy writes a journal."));
  const summary = make("div", { tabIndex: -1 });
  const withOutcome = (/** @type {string} */ outcome) => addressOf(new URLSearchParams({ ...Object.fromEntries(filters), outcome }));
  const refresh = async () => {
    lastSearch = addressOf(filters);
    await list.refresh();
    reconcile(summary, [await call("calls.summary", { ...question(), time_zone: timeZone })], (totals) => figures(totals, withOutcome));
  };
  const heading = make("h2", { className: "heading" }, hasFilter ? "Calls" : "Runs");
  return { element: make("div", {}, searchForm(filters), summary, heading, list.element), refresh, keepsPlace: true };
}

const back = () => make("a", { href: lastSearch }, lastSearch === "#runs" ? "← All runs" : "← The search");

/**
 * @param {string} run
 * @returns {View}
 */
export function report(run) {
  const frame = make("iframe", { title: `Report of run ${run}` });
  frame.setAttribute("sandbox", "");
  const refresh = async () => {
    // Loading it again would lose the reader's place.
    frame.srcdoc ||= await call("runs.report", { run, time_zone: timeZone });
  };
  const calls = make("a", { className: "end", href: addressOf(new URLSearchParams({ text: `@${run.slice(-6)}` })) }, "Its calls, one by one");
  return { element: make("div", {}, make("div", { className: "row" }, back(), calls), frame), refresh };
}

/** @param {{ call: Call, verification: string, steps: { time: string, label: string, detail: string }[] }} life */
function lifeCard({ call: found, verification, steps }) {
  /** @type {(name: string | null, trust: string | null) => string | null} */
  const person = (name, trust) => name && `${name} (${trust})`;
  /** @type {Record<string, string | string[] | null>} */
  const facts = {
    When: when(found.time),
    Policy: `${found.decision}: ${found.justification ?? ""}`,
    Answer: found.by && `${person(found.approver, found.approver_trust) ?? found.by}, after ${span(found.waited_ms)}${found.edited ? ", with edited arguments" : ""}`,
    Reads: found.reads,
    Changes: found.changes,
    Hosts: found.hosts,
    User: person(found.user, found.user_trust),
    Machine: found.machine,
    Client: found.client,
    Session: found.session,
    Id: found.id,
  };
  const rows = Object.entries(facts).flatMap(([name, value]) => {
    const lines = [value ?? []].flat().map((line) => make("dd", {}, ...inOrder(printable(line))));
    return lines.length ? [make("dt", {}, name), ...lines] : [];
  });
  const step = (/** @type {typeof steps[0]} */ { time, label, detail }) =>
    make("li", {}, make("time", { dateTime: time }, new Date(time).toLocaleTimeString()), " ", tag(label), " ", label === "frame" ? make("details", {}, make("summary", {}, brief(detail, 50)), code(printable(detail))) : printable(detail));
  return make(
    "div",
    { className: "card" },
    make("div", { className: "row" }, make("h2", {}, brief(found.tool)), tag(found.outcome, fate(found.outcome)), tag(`end ${verification}`, `journal ${verification}`)),
    make("div", { className: "call" }, ...(found.subject ?? "").split("\n").map((line) => make("div", { className: "subject" }, ...inOrder(printable(line))))),
    make("dl", {}, ...rows),
    make("ol", { className: "steps" }, ...steps.map(step)),
  );
}

/**
 * @param {string} run
 * @param {string} id
 * @returns {View}
 */
export function life(run, id) {
  const holder = make("div", { tabIndex: -1 });
  const links = make("div", { className: "row heading" }, back(), make("a", { className: "end", href: `#runs/${encodeURIComponent(run)}` }, "The run’s report"));
  return { element: make("div", {}, links, holder), refresh: async () => void reconcile(holder, [await call("calls.get", { run, id })], lifeCard) };
}
