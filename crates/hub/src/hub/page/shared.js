// @ts-check
// The connection to the hub, and the few helpers that every view uses.

/**
 * Strings become text nodes, so nothing that an agent wrote is ever read as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string | false)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children.filter((child) => child !== false));
  return element;
}

/** @param {string} id */
export function part(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Spells out, as JSON would, the characters that could hide or reorder their neighbours.
 * @param {string} text
 */
export function printable(text) {
  const escaped = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/(?! )[\p{Cc}\p{Cf}\p{Z}]/gu, (found) => found.split("").map(escaped).join(""));
}

/** @param {unknown} error */
export function sentence(error) {
  const text = printable(error instanceof Error ? error.message : String(error));
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @type {(text: string, most?: number) => string} */
export const brief = (text, most = 160) => printable(text.length > most ? `${text.slice(0, most)}…` : text);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string | null} time */
export const when = (time) => (time ? new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }) : "");

/** A session's name is unique only within its run. @type {(run: string, session: string) => string} */
export const sessionLabel = (run, session) => `${brief(session, 200)}@${run.slice(-6)}`;

/** @type {(title: string, hint: string) => HTMLElement} */
export const emptiness = (title, hint) => make("p", { className: "empty" }, make("b", {}, title), hint);

/** @type {(kind: string, text?: string) => HTMLElement} */
export const tag = (kind, text = kind) => make("span", { className: `tag ${kind}` }, text);

const RIGHT_TO_LEFT = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]+";
const WORDS = new RegExp(`(${RIGHT_TO_LEFT})`, "u");
const PHRASES = new RegExp(`(${RIGHT_TO_LEFT}(?: +${RIGHT_TO_LEFT})*)`, "u");

/**
 * Hebrew and Arabic read as they should, and cannot move what stands around them. In a command each word keeps its place.
 * @type {(text: string, isProse?: boolean) => (Node | string)[]}
 */
export const inOrder = (text, isProse) => text.split(isProse ? PHRASES : WORDS).map((piece, index) => (index % 2 ? make("bdi", { dir: "rtl" }, piece) : piece));

/** @param {string} text */
export const code = (text) => make("code", {}, ...inOrder(text));

/** What each element was made from. @type {WeakMap<Element, string>} */
const sources = new WeakMap();

/**
 * Gives `parent` one child for each source. A child whose source is unchanged stays as it is, with what was typed into it.
 * @template Source
 * @param {Element} parent
 * @param {Source[]} wanted
 * @param {(source: Source) => HTMLElement} render
 */
export function reconcile(parent, wanted, render) {
  const present = new Map([...parent.children].map((child) => [sources.get(child), child]));
  const children = wanted.map((source) => {
    const key = JSON.stringify(source);
    const child = present.get(key) ?? render(source);
    present.delete(key);
    sources.set(child, key);
    return /** @type {HTMLElement} */ (child);
  });
  const kept = new Set(/** @type {Element[]} */ (children));
  [...parent.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  children.forEach((child, index) => parent.children[index] === child || parent.insertBefore(child, parent.children[index] ?? null));
  return children;
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  part("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (part("toast").textContent = ""), 6000);
}

/**
 * Asks before a change that lasts, or that is hard to take back.
 * @param {string} question
 * @param {string[]} details
 * @param {string} action
 * @returns {Promise<boolean>}
 */
export function confirmed(question, details, action) {
  const yes = make("button", { className: "primary end", onclick: () => dialog.close("yes") }, action);
  const no = make("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel");
  const list = make("ul", {}, ...details.map((detail) => make("li", {}, code(detail))));
  const dialog = make("dialog", { ariaLabel: question }, make("h2", {}, question), details.length > 0 && list, make("div", { className: "row" }, no, yes));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** The request may or may not have reached the hub. */
export class Unreachable extends Error {}

const { rawJSON } = /** @type {{ rawJSON?: (source: string) => unknown }} */ (JSON);

/**
 * Whether writing out what `parse` gave is sure to bring back the same numbers. In an older browser it is not.
 * @param {unknown} value
 * @returns {boolean}
 */
export function isExact(value) {
  if (rawJSON) return true;
  return typeof value === "object" ? Object.values(value ?? {}).every(isExact) : typeof value !== "number";
}

/**
 * Keeps the text of each number that JavaScript would write otherwise, so that editing a call changes none.
 * @param {string} text
 */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const revive = (_, value, context) =>
    rawJSON && context && typeof value === "number" && String(value) !== context.source ? rawJSON(context.source) : value;
  return JSON.parse(text, revive);
}

/** @type {WebSocket | undefined} */
let socket;
let lastId = 0;
/** @type {Map<number, { resolve: (result: any) => void, reject: (error: Error) => void }>} */
const open = new Map();

/**
 * Opens the WebSocket. A browser cannot give it a header, so the token travels as a protocol's name.
 * @param {string} token
 * @param {{ opened: () => void, notified: (result: any) => void, closed: (why?: string) => void }} listener
 */
export function connect(token, listener) {
  const hex = [...new TextEncoder().encode(token)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const address = new URL("rpc", location.href).href.replace(/^http/, "ws");
  socket = new WebSocket(address, ["countersign", `countersign.token.${hex}`]);
  socket.onopen = listener.opened;
  /** @type {string | undefined} */
  let failure;
  socket.onmessage = ({ data }) => {
    const { id, result, error, params } = parse(data);
    // A subscription that has failed starts again with the next connection.
    failure = params?.error;
    if (params) return params.error ? socket?.close() : listener.notified(params.result);
    const request = open.get(id);
    open.delete(id);
    return error ? request?.reject(new Error(error.message)) : request?.resolve(result);
  };
  socket.onclose = () => {
    open.forEach(({ reject }) => reject(new Unreachable("the connection was lost before the hub replied")));
    open.clear();
    listener.closed(failure);
  };
}

/**
 * @param {string} method
 * @param {object} params
 * @returns {Promise<any>}
 */
export function call(method, params = {}) {
  return new Promise((resolve, reject) => {
    if (socket?.readyState !== WebSocket.OPEN) throw new Unreachable("the hub cannot be reached");
    open.set(++lastId, { resolve, reject });
    socket.send(JSON.stringify({ jsonrpc: "2.0", id: lastId, method, params }));
  });
}
