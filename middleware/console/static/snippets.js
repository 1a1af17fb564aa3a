// The buttons and dialog that show a playground request as settings YAML, curl or Python.

import { postJson } from "./api.js";
import { createAsyncHandler, h, openDialog, renderButton } from "./dom.js";

const SNIPPET_TITLES = { yaml: "Settings YAML", curl: "curl", python: "Python" };

/**
 * @param {string} baseUrl The endpoint's path in the console API.
 * @param {ChatRequest} request
 * @param {HTMLElement} errorContainer
 */
export const renderSnippetButtons = (baseUrl, request, errorContainer) =>
  Object.entries(SNIPPET_TITLES).map(([kind, title]) => {
    async function loadSnippet() {
      /** @type {{text: string}} */
      const { text } = await postJson(`${baseUrl}/snippets/${kind}`, request);
      openSnippetDialog(title, text);
    }
    return renderButton(title, createAsyncHandler(errorContainer, loadSnippet));
  });

/**
 * @param {string} title
 * @param {string} text
 */
function openSnippetDialog(title, text) {
  const codeElement = h("pre.scroll-y", { tabindex: 0 }, text);
  const status = h("span.muted", { role: "status" });
  async function copyText() {
    try {
      await navigator.clipboard.writeText(text);
      status.textContent = "Copied.";
    } catch {
      // The Clipboard API is unavailable over plain HTTP.
      getSelection()?.selectAllChildren(codeElement);
      status.textContent = "Selected. Press Ctrl+C to copy.";
    }
  }
  const copyButton = renderButton("Copy", copyText, "primary");
  const closeButton = renderButton("Close", () => dialog.close());
  const dialog = openDialog(
    title,
    h("figure.code", codeElement),
    h("div.actions", copyButton, closeButton, status),
  );
  copyButton.focus();
}
