// The view that finds an entity and answers a question about it.

import { createLatestCaller } from "./api.js";
import { createElement, formatFactCount, showState } from "./dom.js";
import { getLabel } from "./evidence.js";
import { FactList, waitForVerdicts } from "./fact_list.js";

const SEARCH_DELAY_MILLISECONDS = 120;

export class AskView {
  constructor(graph) {
    const ids = { input: "entity", menu: "matches", question: "question", known: "include-known", output: "answers" };
    for (const [name, id] of Object.entries(ids)) this[name] = document.getElementById(id);
    Object.assign(this, { graph, matches: [], callSearch: createLatestCaller(), callModel: createLatestCaller() });
    this.input.oninput = this.input.onfocus = () => {
      clearTimeout(this.searchTimer);
      this.searchTimer = setTimeout(() => this.search(), SEARCH_DELAY_MILLISECONDS);
    };
    this.input.onblur = () => this.closeMenu();
    this.input.onkeydown = (event) => this.handleMenuKey(event);
    this.question.onchange = this.known.onchange = () => this.ask();
    showState(this.output, "empty", "Ask about anything in the graph", "Find an entity, then choose a question.");
  }

  show() {
    if (!this.entity) this.input.focus();
  }

  async search() {
    let message = "Nothing has this name.";
    try {
      this.matches = await this.callSearch(`entities?${new URLSearchParams({ text: this.input.value })}`);
    } catch (error) {
      [this.matches, message] = [[], error.message];
    }
    if (document.activeElement !== this.input) return;
    const options = this.matches.map((match) =>
      createElement(
        "li",
        { role: "option", onmousedown: () => this.selectEntity(match) },
        createElement("bdi", {}, match.label ?? match.entity),
        createElement("small", {}, [match.type, formatFactCount(match.facts)].filter(Boolean).join(" · ")),
      ),
    );
    this.menu.replaceChildren(...(options.length ? options : [createElement("li", { className: "muted" }, message)]));
    this.menu.hidden = false;
    this.input.ariaExpanded = true;
    this.highlight(0);
  }

  highlight(index) {
    this.matchIndex = (index + this.matches.length) % this.matches.length;
    for (const [position, option] of [...this.menu.children].entries()) option.ariaSelected = position === this.matchIndex;
    this.input.ariaActiveDescendantElement = this.menu.children[this.matchIndex] ?? null;
  }

  closeMenu() {
    this.menu.hidden = true;
    this.input.ariaExpanded = false;
  }

  handleMenuKey(event) {
    if (this.menu.hidden) return;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") this.highlight(this.matchIndex + (event.key === "ArrowUp" ? -1 : 1));
    else if (event.key === "Enter" && this.matches.length) this.selectEntity(this.matches[this.matchIndex]);
    else if (event.key === "Escape") this.closeMenu();
    else return;
    event.preventDefault();
  }

  async selectEntity(match) {
    const label = match.label ?? match.entity;
    Object.assign(this, { entity: match.entity, list: null });
    this.input.value = label;
    this.input.blur();
    this.question.disabled = true;
    showState(this.output, "loading", "Looking for answers");
    try {
      this.questions = await this.callModel(`questions?${new URLSearchParams({ entity: match.entity })}`);
    } catch (error) {
      return showState(this.output, "error", "That did not work", error.message, () => this.selectEntity(match));
    }
    const options = this.questions.map((question) => {
      const text = question.asks === "tail" ? `${label} → ${question.label} → ?` : `? → ${question.label} → ${label}`;
      return createElement("option", {}, `${text}  (${question.known.toLocaleString()} known)`);
    });
    this.question.replaceChildren(...options);
    this.question.disabled = !options.length;
    if (options.length) return this.ask();
    showState(this.output, "empty", "No question suits this entity", "The graph has too few facts about it.");
  }

  async ask() {
    if (this.question.disabled) return;
    const { relation, asks } = this.questions[this.question.selectedIndex];
    const query = { [asks === "tail" ? "head" : "tail"]: this.entity, relation, include_known: this.known.checked };
    this.list = null;
    showState(this.output, "loading", "Looking for answers");
    let prediction;
    try {
      await waitForVerdicts();
      prediction = await this.callModel("predict", query);
    } catch (error) {
      return showState(this.output, "error", "That did not work", error.message, () => this.ask());
    }
    if (!prediction.answers.length) {
      return showState(this.output, "empty", "No new answer was found", "Try another question, or show known facts.");
    }
    const facts = prediction.answers.map((answer) => ({
      ...prediction,
      ...answer,
      [asks]: answer.entity,
      [`${asks}_label`]: answer.label,
      hasReversedPaths: asks === "head",
    }));
    const drawTitle = (fact) => [createElement("bdi", {}, getLabel(fact, asks)), createElement("small", {}, fact.type)];
    this.list = new FactList(this.output, facts, drawTitle, this.graph.records_verdicts);
  }
}
