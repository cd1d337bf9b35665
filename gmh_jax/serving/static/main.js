// Signs in if necessary, switches between the views, and passes shortcuts to the visible list.

import { callApi } from "./api.js";
import { AskView } from "./ask.js";
import { showState } from "./dom.js";
import { ReviewView } from "./review.js";

const pageState = document.getElementById("page-state");
const signIn = document.getElementById("sign-in");

async function startPage() {
  signIn.hidden = true;
  showState(pageState, "loading", "Opening the graph");
  let graph;
  try {
    graph = await callApi("graph");
  } catch (error) {
    if (error.status !== 401) return showState(pageState, "error", "The graph could not be opened", error.message, startPage);
    if (sessionStorage.getItem("token")) document.getElementById("sign-in-message").textContent = "That token is wrong.";
    signIn.hidden = false;
    document.getElementById("token").focus();
    return pageState.replaceChildren();
  }
  pageState.replaceChildren();
  document.getElementById("graph-summary").textContent =
    `${graph.entities.toLocaleString()} entities · ${graph.facts.toLocaleString()} facts`;

  const views = { ask: new AskView(graph), review: new ReviewView(graph) };
  const getViewName = () => (location.hash === "#review" ? "review" : "ask");
  window.onhashchange = () => {
    for (const name of Object.keys(views)) {
      document.getElementById(name).hidden = name !== getViewName();
      document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === getViewName() ? "page" : null;
    }
    views[getViewName()].show();
  };
  window.onhashchange();
  document.onkeydown = (event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    // A key that is held down moves through the list, but gives only one verdict.
    const isRepeatedVerdict = event.repeat && "aru".includes(event.key.toLowerCase());
    if (hasModifier || isRepeatedVerdict || event.target.matches("input, select")) return;
    if (views[getViewName()].list?.handleKey(event.key.toLowerCase())) event.preventDefault();
  };
}

signIn.onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", document.getElementById("token").value);
  startPage();
};
startPage();
