// Draws a fact, its confidence and its paths.

import { createElement } from "./dom.js";

export function getLabel(fact, key) {
  return fact[`${key}_label`] ?? fact[key];
}

export function formatConfidence(fact) {
  const confidence = fact.confidence;
  if (fact.known) return "known";
  if (confidence === null) return "unrated";
  return confidence >= 0.995 ? ">99%" : confidence < 0.005 ? "<1%" : `${Math.round(100 * confidence)}%`;
}

function drawNode(label, name, isEndpoint) {
  return createElement("bdi", { className: isEndpoint ? "node endpoint" : "node", title: name }, label);
}

function drawEdge(label, className, attributes = {}) {
  const lines = Object.entries(attributes).map(([name, value]) => `${name}: ${value}`);
  return createElement(
    "span",
    { className: `edge ${className}` },
    createElement("bdi", {}, label),
    createElement("span", { className: "arrow", role: "img", ariaLabel: className === "inverse" ? "from" : "to" }),
    createElement("small", { title: lines.join("\n") }, ...lines.map((line) => createElement("bdi", {}, line))),
  );
}

export function drawFact(fact) {
  return createElement(
    "div",
    { className: "path fact" },
    drawNode(getLabel(fact, "head"), fact.head, true),
    drawEdge(getLabel(fact, "relation"), fact.known ? "" : "proposed"),
    drawNode(getLabel(fact, "tail"), fact.tail, true),
  );
}

// Returns one element for each path of `fact`, from its head to its tail.
export function drawPaths(fact) {
  return fact.paths.map((path, pathIndex) => {
    const steps = path.map((names, index) => ({
      names,
      labels: fact.path_labels?.[pathIndex][index] ?? names,
      attributes: fact.path_attributes?.[pathIndex][index],
    }));
    if (fact.hasReversedPaths) steps.reverse();
    const row = createElement("div", { className: "path" }, drawNode(getLabel(fact, "head"), fact.head, true));
    let entity = fact.head;
    for (const [index, { names, labels, attributes }] of steps.entries()) {
      const end = names[0] === entity ? 2 : 0;
      entity = names[end];
      row.append(drawEdge(labels[1], end ? "" : "inverse", attributes));
      row.append(drawNode(labels[end], entity, index === steps.length - 1));
    }
    return row;
  });
}
