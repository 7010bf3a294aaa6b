// @ts-check
// What the selected calls add up to: tiles, a chart over time, and rankings.

import { brief, code, counted, make } from "./shared.js";

/**
 * @typedef {Record<string, number>} Outcomes
 * @typedef {{ count: number, top: [string, number][] }} Ranking
 * @typedef {object} Totals
 * @property {number} runs
 * @property {string[]} partial
 * @property {number} calls
 * @property {number} questions
 * @property {number} waited_ms
 * @property {Outcomes} outcomes
 * @property {Ranking} approvers
 * @property {Ranking} denied_by
 * @property {Ranking} files_changed
 * @property {Ranking} hosts_reached
 * @property {"hour" | "day"} period
 * @property {{ start: string, outcomes: Outcomes }[]} periods
 */

const PERIOD_MS = { hour: 3_600_000, day: 86_400_000 };
const FEWEST_BARS = 12;
const MOST_BARS = 60;

/** As the last word about a call, `asked` means that no answer came. @param {string} outcome */
export const fate = (outcome) => (outcome === "asked" ? "unanswered" : outcome);

/** @param {number} ms */
export const span = (ms) => (ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`);

/** @param {Outcomes} outcomes */
const sum = (outcomes) => Object.values(outcomes).reduce((total, count) => total + count, 0);

/** @param {Totals} totals */
function chart({ period, periods, outcomes }) {
  const last = Date.parse(periods[periods.length - 1].start);
  const first = Math.min(Date.parse(periods[0].start), last - (FEWEST_BARS - 1) * PERIOD_MS[period]);
  const placeOf = (/** @type {number} */ time) => Math.round((time - first) / PERIOD_MS[period]);
  const width = Math.ceil((placeOf(last) + 1) / MOST_BARS);
  /** @type {Outcomes[]} */
  const bars = Array.from({ length: Math.floor(placeOf(last) / width) + 1 }, () => ({}));
  for (const { start, outcomes } of periods) {
    const bar = bars[Math.floor(placeOf(Date.parse(start)) / width)];
    Object.entries(outcomes).forEach(([name, count]) => (bar[name] = (bar[name] ?? 0) + count));
  }
  const tallest = Math.max(...bars.map(sum));
  const startOf = (/** @type {number} */ index) =>
    new Date(first + index * width * PERIOD_MS[period] + (period === "day" ? PERIOD_MS.day / 2 : 0)).toLocaleString([], { dateStyle: "medium", timeStyle: period === "hour" ? "short" : undefined });
  const column = (/** @type {Outcomes} */ bar, /** @type {number} */ index) => {
    const title = `${startOf(index)}: ${Object.entries(bar).map(([name, count]) => `${count} ${fate(name)}`).join(", ") || "no calls"}`;
    return make("div", { title }, ...Object.entries(bar).map(([name, count]) => make("i", { className: name, style: `height:${(100 * count) / tallest}%` })));
  };
  const scale = `Each bar is ${counted(width, period)}, and the tallest has ${counted(tallest, "call")}.`;
  return make(
    "figure",
    {},
    make("div", { className: "bars", role: "img", ariaLabel: `Calls over time. ${scale}` }, ...bars.map(column)),
    make("div", { className: "row faint" }, startOf(0), make("span", { className: "end" }, startOf(bars.length - 1))),
    make("figcaption", { className: "row legend" }, ...Object.keys(outcomes).map((name) => make("span", { className: name }, fate(name))), make("small", { className: "faint" }, scale)),
  );
}

/** @type {(title: string, ranking: Ranking) => HTMLElement[]} */
const ranked = (title, { count, top }) =>
  count ? [make("dt", {}, title), make("dd", {}, ...top.slice(0, 3).map(([name, calls]) => make("p", {}, code(brief(name, 90)), ` × ${calls}`)), count > 3 && `and ${count - 3} more`)] : [];

/**
 * @param {Totals} totals
 * @param {(outcome: string) => string} addressOf
 */
export function figures(totals, addressOf) {
  const tile = (/** @type {[string, number]} */ [name, count]) =>
    make("a", { className: name, href: addressOf(name) }, make("b", {}, String(count)), name ? fate(name) : "calls");
  const waits = totals.questions ? `, which waited ${span(totals.waited_ms)} in all` : "";
  return make(
    "div",
    { className: "card" },
    make("h2", {}, `${counted(totals.runs, "run")}, ${counted(totals.questions, "question")}${waits}`),
    totals.partial.length > 0 && make("p", { className: "fault" }, `Counted only in part: ${counted(totals.partial.length, "journal")} broken or unreadable, first ${totals.partial[0]}.`),
    make("div", { className: "tiles" }, tile(["", totals.calls]), ...Object.entries(totals.outcomes).map(tile)),
    totals.periods.length > 0 && chart(totals),
    make("dl", {}, ...ranked("Approved by", totals.approvers), ...ranked("Denied by", totals.denied_by), ...ranked("Changed", totals.files_changed), ...ranked("Hosts", totals.hosts_reached)),
  );
}
