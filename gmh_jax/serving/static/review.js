// The view that lists the most probable missing facts of the whole graph.

import { createLatestCaller } from "./api.js";
import { createElement, showState } from "./dom.js";
import { getLabel } from "./evidence.js";
import { FactList, waitForVerdicts } from "./fact_list.js";

export class ReviewView {
  constructor(graph) {
    Object.assign(this, { graph, callModel: createLatestCaller(), hasLoaded: false });
    this.relation = document.getElementById("relation");
    this.output = document.getElementById("proposals");
    this.relation.append(...graph.relations.map(({ relation, label }) => createElement("option", { value: relation }, label)));
    this.relation.onchange = document.getElementById("refresh").onclick = () => this.load();
  }

  show() {
    if (!this.hasLoaded) this.load();
  }

  async load() {
    Object.assign(this, { hasLoaded: true, list: null });
    showState(this.output, "loading", "Searching the graph for missing facts", "On a large graph this takes a minute.");
    let facts;
    try {
      await waitForVerdicts();
      facts = await this.callModel("complete", this.relation.value ? { relations: [this.relation.value] } : {});
    } catch (error) {
      return showState(this.output, "error", "The list could not be made", error.message, () => this.load());
    }
    if (!facts.length) return showState(this.output, "empty", "Nothing is left to review", "Try another relation.");
    const drawTitle = (fact) =>
      ["head", "relation", "tail"].map((key) => createElement("bdi", { className: key }, getLabel(fact, key)));
    this.list = new FactList(this.output, facts, drawTitle, this.graph.records_verdicts);
  }
}
