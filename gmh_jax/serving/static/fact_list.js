// A list of facts beside the evidence of the selected one, with verdicts from the mouse or the keyboard.

import { callApi } from "./api.js";
import { createElement, formatFactCount, showNotice } from "./dom.js";
import { drawFact, drawPaths, formatConfidence, getLabel } from "./evidence.js";

const VERDICT_LABELS = { accept: "Accepted", reject: "Rejected" };

// These outlive a list, so that a verdict can be undone after the list is updated.
const undoStack = [];
let pendingWrite = Promise.resolve();

function getKey(fact) {
  return JSON.stringify([fact.head, fact.relation, fact.tail]);
}

function formatFact(fact) {
  return ["head", "relation", "tail"].map((key) => getLabel(fact, key)).join(" ");
}

export class FactList {
  // `drawTitle` returns the nodes of one fact's row.
  constructor(container, facts, drawTitle, recordsVerdicts) {
    Object.assign(this, { facts, drawTitle, recordsVerdicts, index: 0 });
    this.list = createElement("ol", { className: "facts", role: "listbox", tabIndex: 0, ariaLabel: "Facts" });
    this.detail = createElement("article", { className: "detail" });
    this.progress = createElement("p", { className: "progress" });
    const column = createElement("div", { className: "column" }, this.progress, this.list);
    container.replaceChildren(createElement("div", { className: "split" }, column, this.detail));
    this.render();
    this.list.focus({ preventScroll: true });
  }

  // Returns whether `key` is one of the list's shortcuts.
  handleKey(key) {
    const offset = { j: 1, arrowdown: 1, k: -1, arrowup: -1 }[key];
    if (offset) this.select(this.index + offset);
    else if (key === "a" || key === "r") this.decide(key === "a" ? "accept" : "reject");
    else if (key === "u") this.undo();
    else return false;
    return true;
  }

  select(index) {
    this.index = Math.min(Math.max(index, 0), this.facts.length - 1);
    this.render();
    this.list.children[this.index].scrollIntoView({ block: "nearest" });
  }

  decide(verdict) {
    const fact = this.facts[this.index];
    if (!this.recordsVerdicts || fact.known) return;
    const entry = { fact, previous: fact.verdict ?? null };
    undoStack.push(entry);
    this.record(fact, verdict, () => undoStack.includes(entry) && undoStack.splice(undoStack.indexOf(entry), 1));
    this.select(this.index + 1);
  }

  undo() {
    const entry = undoStack.pop();
    if (!entry) return;
    const index = this.facts.findIndex((fact) => getKey(fact) === getKey(entry.fact));
    this.record(this.facts[index] ?? entry.fact, entry.previous, () => undoStack.push(entry));
    this.select(index < 0 ? this.index : index);
  }

  // Shows `verdict` at once, and sends it after the earlier ones. If that fails, the saved verdict is shown again.
  record(fact, verdict, onFailure) {
    const { head, relation, tail } = fact;
    fact.verdict = verdict;
    pendingWrite = pendingWrite
      .then(() => callApi("verdicts", { head, relation, tail, verdict }))
      .then(
        () => {
          fact.savedVerdict = verdict;
          showNotice(`${VERDICT_LABELS[verdict] ?? "Undone"}: ${formatFact(fact)}`);
        },
        (error) => {
          fact.verdict = fact.savedVerdict;
          onFailure();
          this.render();
          showNotice(`Not saved: ${formatFact(fact)}. ${error.message}`, true);
        },
      );
  }

  render() {
    const decidedCount = this.facts.filter((fact) => fact.verdict).length;
    this.progress.textContent = formatFactCount(this.facts.length) + (decidedCount ? `, ${decidedCount} decided` : "");
    this.list.replaceChildren(...this.facts.map((fact, index) => this.drawRow(fact, index)));
    this.list.ariaActiveDescendantElement = this.list.children[this.index];
    this.detail.replaceChildren(...this.drawDetail(this.facts[this.index]));
  }

  drawRow(fact, index) {
    const properties = { role: "option", ariaSelected: index === this.index, onclick: () => this.select(index) };
    return createElement(
      "li",
      { ...properties, className: fact.verdict ?? "" },
      createElement("span", { className: "title" }, ...this.drawTitle(fact)),
      createElement("span", { className: "badge" }, VERDICT_LABELS[fact.verdict] ?? formatConfidence(fact)),
    );
  }

  drawDetail(fact) {
    const paths = drawPaths(fact);
    const isRated = !fact.known && fact.confidence !== null;
    const missingPath = fact.known
      ? "This fact is in the graph."
      : "No path leads to it. It rests on overall patterns, such as how common this answer is.";
    return [
      drawFact(fact),
      createElement(
        "p",
        { className: "confidence" },
        isRated && createElement("meter", { value: fact.confidence, ariaLabel: "Confidence" }),
        createElement("strong", {}, formatConfidence(fact)),
        isRated && " estimated chance that this fact is true",
      ),
      fact.known ? "" : this.drawActions(fact),
      createElement("h2", {}, "Paths behind it"),
      ...(paths.length ? paths : [createElement("p", { className: "muted" }, missingPath)]),
    ];
  }

  drawActions(fact) {
    if (!this.recordsVerdicts) {
      return createElement("p", { className: "muted" }, "To record verdicts, start the server with --verdicts=FILE.");
    }
    const drawButton = (text, key, properties) =>
      createElement(
        "button",
        { type: "button", onclick: () => (this.handleKey(key.toLowerCase()), this.list.focus()), ...properties },
        text,
        createElement("kbd", {}, key),
      );
    return createElement(
      "div",
      { className: "actions" },
      drawButton("Accept", "A", { className: "accept", ariaPressed: fact.verdict === "accept" }),
      drawButton("Reject", "R", { className: "reject", ariaPressed: fact.verdict === "reject" }),
      drawButton("Undo", "U", { disabled: !undoStack.length }),
      createElement("span", { className: "muted" }, createElement("kbd", {}, "↑"), createElement("kbd", {}, "↓"), " move"),
    );
  }
}

// Resolves once every verdict so far has been sent.
export function waitForVerdicts() {
  return pendingWrite;
}
