// @ts-check
// Whatever changes the page, a press acts on what the person aimed at or on nothing, and the focus is not lost.

import { toast } from "./shared.js";

/** A press this soon after its control came, moved or changed was aimed at something else. It covers a double click. */
const REACTION_MS = 600;
const SLACK_PX = 3;
const CONTROLS = "button, select";

/**
 * `page` is counted from the top of the document, and `screen` from that of the window.
 * @typedef {{ label: string | null, left: number, width: number, page: number, screen: number }} Place
 * @type {WeakMap<Element, Place>}
 */
const places = new WeakMap();
/** When each control that is not steady yet will be. @type {Map<Element, number>} */
const unsteady = new Map();
let heights = "";

/** Marks each control that is not where it was, unless only the person's own scrolling took it there. */
function measure() {
  const before = heights;
  heights = `${document.documentElement.scrollHeight} ${innerHeight}`;
  /** @type {Element[]} */
  const moved = [];
  for (const control of document.querySelectorAll(CONTROLS)) {
    const [{ left, top, width }, old] = [control.getBoundingClientRect(), places.get(control)];
    const place = { label: control.textContent, left, width, page: top + scrollY, screen: top };
    const differs = (/** @type {"left" | "width" | "page" | "screen"} */ key) => !old || Math.abs(old[key] - place[key]) > SLACK_PX;
    const wasPushed = differs("screen") && (differs("page") || heights !== before);
    if (width && (old?.label !== place.label || differs("left") || differs("width") || wasPushed)) moved.push(control);
    places.set(control, place);
  }
  for (const control of moved) {
    unsteady.set(control, performance.now() + REACTION_MS);
    control.ariaDisabled = "true";
  }
  if (moved.length) setTimeout(settle, REACTION_MS + 5);
}

function settle() {
  for (const [control, time] of unsteady) {
    if (time > performance.now()) continue;
    unsteady.delete(control);
    control.ariaDisabled = null;
  }
}

/** The control under the pointer, and whether it is steady. @param {Event} event */
function aim({ target }) {
  measure();
  const control = target instanceof Element ? target.closest(CONTROLS) : null;
  return { control, isSteady: !control || !unsteady.has(control) };
}

/** @type {ReturnType<typeof aim> | undefined} */
let pressed;

/** @param {MouseEvent} event */
function screen(event) {
  const [down, up] = [pressed, aim(event)];
  pressed = undefined;
  // A key acts on what has the focus, wherever that is.
  if (event.detail === 0 || !up.control || (up.isSteady && down?.isSteady !== false)) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  toast("That button had only just come or moved, so nothing was done. Press again.");
}

/** What has the focus, and then all that it is in. @type {HTMLElement[]} */
let focused = [];

/** The focus goes to what held the lost element, and never to another button. */
function keepFocus() {
  const isUsable = (/** @type {HTMLElement} */ element) => element.isConnected && element.checkVisibility() && !element.matches(":disabled");
  const active = document.activeElement;
  if (!focused.length || isUsable(focused[0]) || (active !== document.body && active !== focused[0])) return;
  const holder = focused.find((element) => element.getAttribute("tabindex") === "-1" && isUsable(element));
  (holder ?? document.querySelector("main"))?.focus({ preventScroll: true });
}

addEventListener("focusin", (event) => (focused = event.composedPath().filter((element) => element instanceof HTMLElement)));
addEventListener("pointerdown", (event) => (pressed = aim(event)), true);
addEventListener("click", screen, true);
addEventListener("keydown", (event) => event.repeat && event.target instanceof HTMLButtonElement && event.key === "Enter" && event.preventDefault(), true);
addEventListener("scroll", measure, { passive: true });
addEventListener("resize", measure);
new ResizeObserver(measure).observe(document.body);
new MutationObserver(() => {
  keepFocus();
  measure();
}).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden", "class", "open", "disabled", "rows", "style"] });
