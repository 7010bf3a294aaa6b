// @ts-check
// Signing in, staying connected, and which view is on show.

import "./guard.js";
import * as inbox from "./inbox.js";
import * as runs from "./runs.js";
import * as sessions from "./sessions.js";
import { Unreachable, call, connect, make, part, sentence, toast } from "./shared.js";

/** @typedef {{ element: HTMLElement, refresh: () => Promise<void>, keepsPlace?: boolean }} View */

const TOKEN_KEY = "countersign.token";
const RETRY_MS = 1500;
/** How often the hub is asked for a sign of life, and how long it has to give one. */
const PING_MS = 2500;
const REFRESH_MS = 2000;
/** A view that is slow to load is loaded less often. */
const REST_PER_WORK = 3;
const LONGEST_REST_MS = 60_000;

const fault = make("p", { className: "fault", role: "alert" });
/** None stands for the inbox. @type {View | undefined} */
let view;
let shownAddress = "";
/** The last search, as it was left. @type {{ address: string, view: View, top: number, focus: Element | null } | undefined} */
let left;
let refreshTimer = 0;
let refreshes = 0;

/** @param {string} address */
function viewAt(address) {
  const [path, query] = address.split("?");
  const [name, run, id] = path.split("/").map((step) => new URLSearchParams(`step=${step}`).get("step") ?? "");
  if (name === "#sessions") return sessions.sessions();
  if (name === "#grants") return sessions.grants();
  if (name !== "#runs") return undefined;
  return id ? runs.life(run, id) : run ? runs.report(run) : runs.search(new URLSearchParams(query));
}

function show() {
  if (!part("sign-in").hidden) return;
  const [address, focus] = [location.hash || "#inbox", document.activeElement];
  if (address !== shownAddress) {
    const place = left?.address === address ? left : undefined;
    if (view?.keepsPlace) left = { address: shownAddress, view, top: scrollY, focus };
    [view, shownAddress, fault.textContent] = [place?.view ?? viewAt(address), address, ""];
    part("view").replaceChildren(fault, view?.element ?? "");
    [part("view").hidden, part("inbox").hidden] = [!view, Boolean(view)];
    scrollTo(0, place?.top ?? 0);
    // A new search has a new form, in which the same field goes on.
    const next = document.getElementById(focus?.id ?? "") ?? place?.focus;
    if (next instanceof HTMLElement) next.focus({ preventScroll: true });
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = (view ? address : "#inbox").startsWith(link.getAttribute("href") ?? "") ? "page" : null;
  }
  refresh();
}

async function refresh() {
  clearTimeout(refreshTimer);
  const [own, started] = [++refreshes, performance.now()];
  if (document.hidden) return;
  const failure = await (view ?? inbox).refresh().then(() => "", (error) => (error instanceof Unreachable ? "" : sentence(error)));
  if (own !== refreshes) return;
  fault.textContent = failure;
  refreshTimer = setTimeout(refresh, Math.min(LONGEST_REST_MS, REFRESH_MS + REST_PER_WORK * (performance.now() - started)));
}

/** @param {string} [why] */
function setOffline(why) {
  if (!why && !part("offline").hidden) inbox.hubIsBack();
  if (part("offline").textContent !== (why ?? "")) Object.assign(part("offline"), { textContent: why ?? "", hidden: !why });
}

/** A suspended hub keeps its connections open, so only silence shows it. */
async function watchHub() {
  const late = setTimeout(() => setOffline("The hub cannot be reached: it does not reply. Waiting…"), PING_MS);
  const replied = await call("hub.ping").then(() => true, (error) => !(error instanceof Unreachable));
  clearTimeout(late);
  if (replied && part("offline").textContent?.includes("does not reply")) setOffline();
  setTimeout(watchHub, PING_MS);
}

/** @param {string} why */
function askForToken(why) {
  ["inbox", "view", "offline", "sign-out", "sign-in-again", "announce", "count"].forEach((id) => (part(id).hidden = true));
  [part("sign-in").hidden, part("refused").textContent, shownAddress] = [false, why, ""];
  part("token").focus();
}

/**
 * Why the hub refuses a token, if it does.
 * @param {string} token
 */
async function refusal(token) {
  const unknown = "The hub does not accept that token.";
  if (!/^[!-~]+$/.test(token)) return unknown;
  // A browser does not say why a WebSocket failed.
  const response = await fetch("auth/me", { headers: { authorization: `Bearer ${token}` } }).catch(() => undefined);
  if (response?.status !== 401) return undefined;
  return part("provider").hidden ? unknown : sentence((await response.text()).trim());
}

function start() {
  const token = localStorage.getItem(TOKEN_KEY);
  if (!token) return askForToken("");
  part("sign-in").hidden = true;
  connect(token, {
    opened() {
      [part("sign-out").hidden, part("sign-in-again").hidden] = [false, part("provider").hidden];
      part("announce").hidden = globalThis.Notification?.permission !== "default";
      inbox.restart();
      call("approvals.subscribe").then(show, (error) => toast(sentence(error)));
    },
    notified(changes) {
      setOffline();
      inbox.apply(changes);
    },
    async closed(failure) {
      setOffline(`${failure ? sentence(failure) : "The hub cannot be reached"}. Trying again…`);
      const why = await refusal(token);
      if (!why) return void setTimeout(start, RETRY_MS);
      if (localStorage.getItem(TOKEN_KEY) === token) localStorage.removeItem(TOKEN_KEY);
      askForToken(why);
    },
  });
}

/** Moves a link's token out of the address bar. A stale one does not replace the one that is kept. */
async function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  history.replaceState(null, "", location.pathname);
  if (localStorage.getItem(TOKEN_KEY) && (await refusal(token))) {
    toast("The hub does not accept that link’s token. You stay signed in as before.");
    return false;
  }
  localStorage.setItem(TOKEN_KEY, token);
  return true;
}

part("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (part("token"));
  localStorage.setItem(TOKEN_KEY, field.value.trim());
  field.value = "";
  start();
};
part("sign-out").onclick = () => {
  localStorage.removeItem(TOKEN_KEY);
  location.reload();
};
part("announce").onclick = async () => {
  toast((await Notification.requestPermission()) === "granted" ? "New questions will be announced." : "The browser does not allow notifications here.");
  part("announce").hidden = true;
};
history.scrollRestoration = "manual";
// Another tab has signed out, or in as someone else.
addEventListener("storage", ({ key }) => (key === TOKEN_KEY || key === null) && location.reload());
addEventListener("hashchange", async () => ((await takeToken()) ? location.reload() : show()));
addEventListener("stale", refresh);
document.addEventListener("visibilitychange", refresh);
part("provider").hidden = (await fetch("auth/config").catch(() => undefined))?.status !== 200;
await takeToken();
start();
watchHub();
