// Builds elements. Strings always become text nodes, so that no name is read as markup.

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

// Replaces the content of `container` with an "empty", "loading" or "error" state.
export function showState(container, kind, title, text = "", onRetry = null) {
  container.replaceChildren(
    createElement(
      "div",
      { className: `state ${kind}`, role: kind === "error" ? "alert" : "status" },
      createElement("h2", {}, title),
      createElement("p", {}, text),
      onRetry && createElement("button", { type: "button", onclick: onRetry }, "Try again"),
    ),
  );
}

export function formatFactCount(count) {
  return `${count.toLocaleString()} ${count === 1 ? "fact" : "facts"}`;
}

let noticeTimer;

export function showNotice(text, isError = false) {
  const notice = document.getElementById("notice");
  Object.assign(notice, { textContent: text, className: isError ? "error" : "", hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), isError ? 10_000 : 2500);
}
