// The page that lists the labels and exports them for `tune`.

import { downloadFile, fetchJson, getTranscriptPageUrl } from "./api.js";
import {
  createAsyncHandler,
  h,
  renderButton,
  renderEmptyState,
  renderField,
  renderPageHeading,
  renderTable,
  setChildren,
} from "./dom.js";
import { formatPlural, joinWithDots, renderRelativeTime } from "./format.js";
import { openLabelDialog } from "./label-form.js";
import { renderCodeBlock } from "./prose.js";

const PAGE_SIZE = 100;

/**
 * @param {HTMLElement} main
 * @param {Session} session
 */
export async function renderPage(main, session) {
  /** @type {{data: LabelRow[]}} */
  const { data: labels } = await fetchJson("/console/api/marks");
  const subtitle =
    "Questions from your traffic with their right answers. They outlive their transcripts.";
  const heading = renderPageHeading("Marked examples", subtitle);
  if (!labels.length) {
    const link = h("a", { href: "/console/debates" }, "a recent debate");
    const hint = [
      "Mark the right answer on ",
      link,
      ", then export the examples to choose round counts.",
    ];
    setChildren(main, heading, renderEmptyState("Nothing is marked yet", hint));
    return;
  }
  const endpointNames = [...new Set(labels.map((label) => label.endpoint))].sort();
  const options = endpointNames.map((name) => h("option", { value: name }, name));
  const endpointSelect = h(
    "select",
    { onchange: updateResults },
    h("option", { value: "" }, "All"),
    options,
  );
  const errorContainer = h("div");
  const results = h("div.stack");
  const createExportHandler = (/** @type {string} */ filename) =>
    createAsyncHandler(errorContainer, () => {
      const query = new URLSearchParams(
        endpointSelect.value ? { endpoint: endpointSelect.value } : {},
      );
      return downloadFile(`/console/api/${filename}?${query}`, filename);
    });

  function updateResults() {
    const remainingLabels = labels.filter((label) =>
      ["", label.endpoint].includes(endpointSelect.value),
    );
    const endpointName =
      endpointSelect.value || (endpointNames.length === 1 ? endpointNames[0] : "NAME");
    const command = `debate-proxy tune marked.jsonl --config FILE --endpoint ${endpointName}`;
    const caption = `Export ${formatPlural(remainingLabels.length, "example")}, then find the cheapest setting that answers as well:`;
    const tableBody = h("tbody");
    const moreButton = renderButton("Show more", () => {
      const nextPage = remainingLabels.splice(0, PAGE_SIZE);
      tableBody.append(
        ...nextPage.map((label) => renderRow(label, session, () => renderPage(main, session))),
      );
      moreButton.hidden = !remainingLabels.length;
    });
    setChildren(
      results,
      renderCodeBlock(command, caption),
      h(
        "div.card.flush",
        renderTable("Marked examples", ["Question", "Right answer", ""], tableBody),
      ),
      h("div.actions", moreButton),
    );
    moreButton.click();
  }

  const exportButtons = [
    renderButton("Export CSV", createExportHandler("marked.csv")),
    renderButton("Export JSON Lines", createExportHandler("marked.jsonl"), "primary"),
  ];
  const controls = h(
    "div.controls",
    renderField("Endpoint", endpointSelect),
    h("div.actions.align-end", exportButtons),
  );
  setChildren(main, heading, controls, errorContainer, results);
  updateResults();
}

/**
 * @param {LabelRow} label
 * @param {Session} session
 * @param {() => unknown} onChange
 */
function renderRow(
  { id: debateId, question, answer, endpoint, marked: labeledAt },
  session,
  onChange,
) {
  const editLabel = () => openLabelDialog({ debateId, question, answer }, [], onChange);
  return h(
    "tr",
    h(
      "td.lead",
      h(
        "a.clamp",
        { href: getTranscriptPageUrl(debateId), dir: "auto" },
        question || "A request without text",
      ),
      h("p.meta", h("span", joinWithDots(endpoint, ["marked ", renderRelativeTime(labeledAt)]))),
    ),
    h("td.answer", { "data-label": "Right answer" }, h("span.clamp", { dir: "auto" }, answer)),
    h("td.last", !session.is_reviewer && renderButton("Edit", editLabel)),
  );
}
