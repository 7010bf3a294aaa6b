// @ts-check
// One question: the call, why it asks, and the answers.

import { Unreachable, brief, call, code, confirmed, inOrder, isExact, make, parse, printable, sentence, tag, toast } from "./shared.js";

/**
 * @typedef {{ kind: string, text: string }} Block
 * @typedef {object} Entry
 * @property {string} id
 * @property {string} run
 * @property {string} digest
 * @property {string} asker
 * @property {string | null} workspace
 * @property {string[]} reasons
 * @property {Block[]} blocks
 * @property {string[]} choices
 * @property {string[]} always
 * @property {boolean} editable
 * @property {any} context
 */

/** A call past either of these is folded, and cannot be allowed until it has been unfolded. */
const MOST_LINES = 40;
const MOST_CHARACTERS = 4000;
/** An ended card stays this long, so that a press which was on its way finds it. */
const LINGERING_MS = 900;
const LABELS = {
  allow_once: "Allow once",
  allow_session: "For this session",
  allow_always: "Always",
  allow_edits_session: "All edits, this session",
  allow_edits_always: "All edits, always",
};

/** @param {Entry} entry */
export function titleOf({ context: { approval_context: shown } }) {
  return `${shown.display_tool_name}: ${brief(shown.display_arguments_summary, 90)}`;
}

export class Card {
  #fault = make("p", { className: "fault", role: "alert" });
  #reason = make("input", { hidden: true, maxLength: 2000, ariaLabel: "Reason", placeholder: "Tell the model why not" });
  #edited = make("textarea", { hidden: true, spellcheck: false, ariaLabel: "Arguments" });
  #actions = make("div", { className: "row actions" });
  /** `busy` is from a press until the hub's reply, and `kept` is an ended card that waits to be dismissed. */
  #state = /** @type {"open" | "busy" | "answered" | "kept"} */ ("open");
  #wasUnreachable = false;
  /** @type {string | undefined} */
  ending;

  /**
   * @param {Entry} entry
   * @param {() => void} remove
   */
  constructor(entry, remove) {
    this.entry = entry;
    this.remove = remove;
    const { approval_context: shown, decision_required_by: deadline } = entry.context;
    this.clock = make("time", { className: "end", dateTime: deadline });
    this.element = make(
      "article",
      { className: `card ${shown.risk_label}`, id: entry.id, tabIndex: -1, ariaLabel: titleOf(entry) },
      make("div", { className: "row" }, make("h3", {}, shown.display_tool_name), tag("", `${shown.risk_label} risk`), this.clock),
      ...callOf(entry.blocks, this.#addActions()),
      facts(entry),
      this.#edited,
      this.#reason,
      this.#fault,
      this.#actions,
    );
  }

  /** Returns the buttons that allow the call. */
  #addActions() {
    const [{ choices, editable, context }, reason, edited] = [this.entry, this.#reason, this.#edited];
    const allowing = Object.entries(LABELS)
      .filter(([choice]) => choices.includes(choice))
      .map(([choice, label], index) => make("button", { className: index ? "" : "primary", onclick: () => this.answer(choice) }, label));
    const deny = make("button", { className: "danger", onclick: () => this.answer("deny") }, "Deny");
    const explain = make("button", { className: "plain end" }, "Give a reason");
    const edit = make("button", { className: "plain" }, "Edit arguments");
    explain.onclick = () => {
      [reason.hidden, explain.hidden] = [false, true];
      reason.focus();
    };
    reason.onkeydown = ({ key, isComposing, repeat }) => key !== "Enter" || isComposing || repeat || this.answer("deny");
    edit.onclick = () => {
      const lines = JSON.stringify(context.tool.arguments, null, 2).split("\n");
      Object.assign(edited, { hidden: !edited.hidden, value: lines.map(printable).join("\n"), rows: Math.min(lines.length + 1, 16) });
      edit.textContent = edited.hidden ? "Edit arguments" : "Discard the edit";
      allowing[0].textContent = edited.hidden ? LABELS.allow_once : "Allow as edited";
      allowing.slice(1).forEach((button) => (button.hidden = !edited.hidden));
      edited.focus();
    };
    this.#actions.append(...allowing, deny, explain, ...(editable && isExact(context.tool.arguments) ? [edit] : []));
    return allowing;
  }

  /**
   * Returns whether this answer ended the question.
   * @param {string} choice
   */
  async answer(choice) {
    if (this.#state !== "open") return false;
    this.#state = "busy";
    const { id, digest, always } = this.entry;
    try {
      const rules = choice === "allow_always" ? always : ["Edit(./**)"];
      if (choice.endsWith("_always") && !(await confirmed("Allow this from now on, without asking?", rules, "Allow always"))) return false;
      const changes = this.#edited.hidden || choice === "deny" ? {} : { arguments: objectIn(this.#edited.value) };
      const { message } = await call("approvals.answer", { id, digest, choice, reason: this.#reason.value, ...changes });
      this.#state = "answered";
      toast(choice === "allow_always" ? message : `${message.split(":")[0]}: ${titleOf(this.entry)}`);
      return true;
    } catch (error) {
      this.#wasUnreachable = error instanceof Unreachable;
      const verb = choice === "deny" ? "Your denial" : "Your approval";
      this.#fault.textContent = `${verb} ${this.#wasUnreachable ? "may not have arrived" : "did not count"}. ${sentence(error)}`;
      return false;
    } finally {
      if (this.#state === "busy") this.#state = "open";
      if (this.ending) this.#leave();
    }
  }

  hubIsBack() {
    if (this.#wasUnreachable && !this.ending) this.#fault.textContent = "";
    this.#wasUnreachable = false;
  }

  /** @param {string} ending */
  end(ending) {
    this.ending = ending;
    this.element.classList.add("ended");
    this.clock.replaceWith(tag(`end ${ending}`, ending));
    this.#leave();
  }

  /** A card stays if the person's answer failed, or if they had begun to write. */
  #leave() {
    const isInUse = () => Boolean(this.#fault.textContent || !this.#reason.hidden || !this.#edited.hidden);
    if (this.#state === "open" && isInUse()) return this.#keep();
    setTimeout(() => {
      if (this.#state === "open" && isInUse()) this.#keep();
      else if (this.#state === "open" || this.#state === "answered") this.remove();
    }, LINGERING_MS);
  }

  #keep() {
    this.#state = "kept";
    this.element.classList.add("kept");
    const fate = { approved: "was approved elsewhere, so the call may have run", denied: "was denied elsewhere", expired: "expired", cancelled: "was called off" };
    const told = `This question ${Object.entries(fate).find(([ending]) => ending === this.ending)?.[1] ?? "has ended"}.`;
    this.#fault.textContent = `${told} ${this.#fault.textContent}`;
    this.#actions.replaceChildren(make("button", { onclick: this.remove }, "Dismiss"));
    toast(`${titleOf(this.entry)}. ${told}`);
  }
}

/**
 * @param {Block[]} blocks
 * @param {HTMLButtonElement[]} allowing
 */
function callOf(blocks, allowing) {
  const lines = blocks.flatMap(({ kind, text }) => text.split("\n").map((line) => ({ kind, text: line })));
  const length = blocks.reduce((sum, { text }) => sum + text.length, 0);
  const box = make("div", { className: "call" });
  const fill = (/** @type {number} */ room, /** @type {Block[]} */ some) => {
    box.replaceChildren();
    for (const { kind, text } of some) {
      if (room > 0) box.append(make("div", { className: kind }, ...inOrder(text.slice(0, room), kind !== "subject")));
      room -= text.length;
    }
    allowing.forEach((button) => (button.disabled = room !== Infinity));
  };
  if (lines.length <= MOST_LINES && length <= MOST_CHARACTERS) {
    fill(Infinity, lines);
    return [box];
  }
  fill(MOST_CHARACTERS / 4, lines.slice(0, MOST_LINES / 4));
  const size = lines.length > MOST_LINES ? `${lines.length} lines` : `${length} characters`;
  const unfold = make("button", {}, `Show all ${size} to allow it`);
  unfold.onclick = () => {
    fill(Infinity, lines);
    unfold.remove();
  };
  return [box, unfold];
}

/** @param {Entry} entry */
function facts({ asker, reasons, always }) {
  const isOfSubagent = asker.includes(" > ");
  return make(
    "dl",
    {},
    isOfSubagent && make("dt", {}, "From"),
    isOfSubagent && make("dd", {}, ...inOrder(asker)),
    make("dt", {}, "Why"),
    ...reasons.map((reason) => make("dd", {}, ...inOrder(reason))),
    always.length > 0 && make("dt", {}, "Always"),
    ...always.map((rule) => make("dd", {}, code(rule))),
  );
}

/** @param {string} json */
function objectIn(json) {
  const value = parse(json);
  if (value === null || typeof value !== "object") throw new Error("the arguments must be one JSON object");
  if (!isExact(value)) throw new Error("this browser could change a number, so use a newer one or `countersign approvals`");
  return value;
}
