// Entry point: routes the URL to a page module, and shows the sign-in form after a 401.

import { fetchJson, getApiKey, hasStatus, setApiKey } from "./api.js";
import {
  getErrorMessage,
  h,
  openDialog,
  renderButton,
  renderEmptyState,
  renderError,
  renderField,
  requireElement,
  setChildren,
} from "./dom.js";

/**
 * @typedef {object} PageModule
 * @property {(main: HTMLElement, session: Session, debateId: string) => unknown} renderPage
 */

/**
 * The loaders of each section's list page and detail page.
 * @type {Record<string, (() => Promise<PageModule>)[]>}
 */
const PAGE_LOADERS = {
  "": [() => import("./playground.js")],
  debates: [() => import("./debate-list.js"), () => import("./transcript.js")],
  marked: [() => import("./label-list.js")],
  reviews: [() => import("./review-queue.js"), () => import("./review.js")],
};

const main = requireElement(document, "main");
const keyButton = requireElement(document, "#key");
const [, , section = "", debateId = ""] = location.pathname.split("/");

/** @param {string} apiKey */
function reloadWithKey(apiKey) {
  setApiKey(apiKey);
  location.reload();
}

/** @param {Child[]} extraButtons */
function renderKeyForm(...extraButtons) {
  const input = h("input", {
    type: "password",
    autocomplete: "off",
    autofocus: true,
    pattern: "[ -~]*",
    title: "A key is printable ASCII.",
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    reloadWithKey(input.value.trim());
  };
  return h(
    "form.stack",
    { onsubmit },
    h("p.muted", "Use the key that your app sends, or a reviewer's key. It stays in this tab."),
    renderField("API key", input),
    h("div.actions", h("button.primary", "Continue"), extraButtons),
  );
}

function openKeyDialog() {
  const cancelButton = renderButton("Cancel", () => dialog.close());
  const signOutButton = getApiKey() && renderButton("Sign out", () => reloadWithKey(""));
  const dialog = openDialog("Use a key", renderKeyForm(cancelButton, signOutButton));
}

/** @param {unknown} error */
function renderErrorPage(error) {
  if (hasStatus(error, 401)) {
    const errorNotice = getApiKey() && renderError(error);
    setChildren(
      main,
      h("section.card.sign-in.stack", h("h1", "Sign in"), errorNotice, renderKeyForm()),
    );
    requireElement(main, "input").focus();
  } else if (hasStatus(error, 404)) {
    const link = h("a", { href: "/console/debates" }, "See recent debates");
    setChildren(main, renderEmptyState("Not found", getErrorMessage(error), " ", link));
  } else {
    const retryButton = renderButton("Try again", () => location.reload());
    setChildren(main, renderError(error), h("div.actions", retryButton));
  }
}

keyButton.addEventListener("click", openKeyDialog);
requireElement(document, `nav [data-section="${section}"]`).ariaCurrent = "page";

try {
  const modulePromise = PAGE_LOADERS[section][debateId ? 1 : 0]();
  /** @type {Session} */
  const session = await fetchJson("/console/api/session");
  if (getApiKey()) keyButton.textContent = session.name ? `Key: ${session.name}` : "Change key";
  await (await modulePromise).renderPage(main, session, decodeURIComponent(debateId));
} catch (error) {
  renderErrorPage(error);
}
