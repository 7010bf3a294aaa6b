// @ts-check
// The views of open sessions, and of all that has been granted.

import { call, code, confirmed, counted, emptiness, inOrder, make, printable, reconcile, sentence, sessionLabel, tag, toast, when } from "./shared.js";

/**
 * @typedef {{ id: string, rules: string[], scope: string }} Lease
 * @typedef {object} Session
 * @property {string} session
 * @property {string} agent
 * @property {string | null} workspace
 * @property {string} mode
 * @property {string[]} modes
 * @property {number} grants
 * @property {number} waiting
 * @property {string[]} [granted]
 * @property {Lease[]} [leases]
 * @property {string} [policy_fault]
 * @typedef {{ run: string, replies: boolean, sessions: Session[] }} Proxy
 * @typedef {{ id: string, rule: string, workspace: string | null, user?: string, created: string | null }} Grant
 * @typedef {{ rules: string[], scope: string, method: string, params: object }} Revocable
 * @typedef {import("./app.js").View} View
 */

/** @type {Record<string, string>} */
const MODES = {
  default: "Asks about every call that no rule covers.",
  acceptEdits: "Edits inside the project pass. Any other call that no rule covers asks.",
  plan: "Only reading is possible. Whatever would change something is denied.",
  auto: "Edits inside the project pass. A classifier judges the rest, if there is one.",
  contained: "What the sandbox holds passes. A new host, a push or losing work still asks.",
  dontAsk: "Nobody is asked: a call that would be a question is denied.",
  bypassPermissions: "Everything passes unasked, except deny and ask rules and destructive calls.",
};

/** @type {(method: string, params: object, done: string) => Promise<void>} */
async function change(method, params, done) {
  toast(await call(method, params).then(() => done, sentence));
  dispatchEvent(new Event("stale"));
}

/** @type {(run: string, state: Pick<Session, "session" | "mode" | "modes">) => HTMLElement} */
function modePicker(run, { session, mode, modes }) {
  const picker = make("select", { ariaLabel: "Mode" }, ...modes.map((name) => make("option", { selected: name === mode }, name)));
  const [apply, meaning] = [make("button", { disabled: true }, "Change mode"), make("p", { className: "faint" }, MODES[mode] ?? "")];
  picker.onchange = () => ([apply.disabled, meaning.textContent] = [picker.value === mode, MODES[picker.value] ?? ""]);
  apply.onclick = async () => {
    const [name, label] = [picker.value, sessionLabel(run, session)];
    if (name === "bypassPermissions" && !(await confirmed(`Let session ${label} act without asking?`, [MODES[name]], "Bypass permissions"))) return;
    await change("sessions.setMode", { run, session, mode: name }, `The mode is now ${name}. Session ${label}.`);
  };
  return make("div", { className: "stack" }, make("div", { className: "row" }, picker, apply), meaning);
}

/** @param {Revocable} grant */
function grantRow({ rules, scope, method, params }) {
  const revoke = make("button", { className: "danger end" }, "Revoke");
  revoke.onclick = async () => (await confirmed("Ask about this again?", rules, "Revoke it")) && change(method, params, `Revoked ${rules.slice(0, 3).join(", ")}`);
  const text = make("div", {}, ...rules.map((rule) => make("p", {}, code(rule))), make("p", { className: "faint" }, ...inOrder(scope)));
  return make("div", { className: "row grant" }, text, revoke);
}

/** @type {(run: string, state: Session) => Revocable[]} */
function grantsOf(run, { session, grants, granted = [], leases = [] }) {
  const label = sessionLabel(run, session);
  const rules = [...granted, ...(grants > granted.length ? [counted(grants - granted.length, "more call")] : [])];
  const calls = { rules, scope: `Allowed for session ${label}`, method: "sessions.revokeGrants", params: { run, session } };
  const lease = (/** @type {Lease} */ { id, rules, scope }) => ({
    rules: rules.map(printable),
    scope: `Requested by the model, for this ${scope} of ${label}`,
    method: "sessions.revokeLease",
    params: { run, id },
  });
  return [...(grants ? [calls] : []), ...leases.map(lease)];
}

/** @type {(card: HTMLElement, run: string, state: Session) => void} */
function drawSession(card, run, state) {
  const { session, agent, workspace, mode, modes, waiting, policy_fault: fault } = state;
  const [heading, picker, grants] = card.children;
  reconcile(heading, [{ waiting, mode, fault }], () =>
    make(
      "div",
      { className: "stack" },
      make(
        "div",
        { className: "row" },
        make("h2", {}, ...inOrder(printable(agent))),
        tag(mode === "bypassPermissions" ? "denied" : "", mode),
        waiting > 0 && tag("asked", `${waiting} waiting`),
        make("a", { className: "end", href: `#runs/${encodeURIComponent(run)}` }, "Journal"),
      ),
      make("p", { className: "faint" }, ...inOrder(`Session ${sessionLabel(run, session)}${workspace ? `, in ${printable(workspace)}` : ""}`)),
      Boolean(fault) && make("p", { className: "fault" }, `Its policy has an error, so the last good one is in force: ${printable(fault ?? "")}`),
    ),
  );
  reconcile(picker, [{ session, mode, modes }], (source) => modePicker(run, source));
  reconcile(grants, grantsOf(run, state), grantRow);
}

/** @param {string} run */
const silentCard = (run) =>
  make("div", { className: "card" }, make("h2", {}, `Run ${printable(run)}`), make("p", { className: "fault" }, "Its proxy does not reply. It may be suspended, and its sessions cannot be seen or changed."));

/** @returns {View} */
export function sessions() {
  const [list, nothing] = [make("div", {}), emptiness("No session is open.", "Those of running proxies appear here.")];
  nothing.hidden = true;
  const refresh = async () => {
    /** @type {Proxy[]} */
    const proxies = await call("proxies.list");
    const all = proxies.flatMap(({ run, replies, sessions }) => (replies ? sessions : [undefined]).map((state) => ({ run, state })));
    const frame = () => make("div", { className: "card", tabIndex: -1 }, make("div", {}), make("div", {}), make("div", { className: "stack" }));
    const cards = reconcile(list, all.map(({ run, state }) => ({ run, session: state?.session })), ({ run, session }) => (session === undefined ? silentCard(run) : frame()));
    all.forEach(({ run, state }, index) => state && drawSession(cards[index], run, state));
    nothing.hidden = all.length > 0;
  };
  return { element: make("div", {}, list, nothing), refresh };
}

/** @returns {View} */
export function grants() {
  const [lasting, passing] = [make("div", {}), make("div", {})];
  const nothing = Object.assign(emptiness("Nothing is allowed for good.", "Each answer of “Always” adds a rule here."), { hidden: true });
  const card = (/** @type {Revocable} */ grant) => make("div", { className: "card" }, grantRow(grant));
  const refresh = async () => {
    /** @type {Grant[]} */
    const rules = await call("grants.list");
    const revocable = rules.map(({ id, rule, workspace, user, created }) => ({
      rules: [printable(rule)],
      scope: printable(`${workspace ? `In ${workspace}` : "Everywhere"}${user ? `, for ${user}` : ""}${created ? `, since ${when(created)}` : ""}`),
      method: "grants.revoke",
      params: { id },
    }));
    reconcile(lasting, revocable, card);
    nothing.hidden = rules.length > 0;
    /** @type {Proxy[]} */
    const proxies = await call("proxies.list");
    reconcile(passing, proxies.flatMap(({ run, sessions }) => sessions.flatMap((state) => grantsOf(run, state))), card);
  };
  return { element: make("div", {}, lasting, nothing, passing), refresh };
}
