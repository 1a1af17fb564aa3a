// The page that lists recent debates, with filters and label buttons.

import { fetchJson, fetchTranscript, getTranscriptPageUrl } from "./api.js";
import {
  createAsyncHandler,
  h,
  renderBadge,
  renderButton,
  renderCheckboxField,
  renderEmptyState,
  renderField,
  renderPageHeading,
  renderTable,
  setChildren,
} from "./dom.js";
import {
  formatCount,
  formatPercent,
  joinWithDots,
  renderRelativeTime,
  truncateText,
} from "./format.js";
import { getLabelSuggestions, renderLabelButton } from "./label-form.js";
import { formatStage } from "./stages.js";

const MIN_ROWS_PER_LOAD = 15;

/**
 * @param {HTMLElement} main
 * @param {Session} session
 */
export async function renderPage(main, session) {
  const initialFilters = new URLSearchParams(location.search);
  const results = h("div", renderDebateList(session, initialFilters));
  const filterForm = renderFilterForm(session, initialFilters);
  filterForm.addEventListener("change", () => {
    const filters = new URLSearchParams();
    new FormData(filterForm).forEach((value, name) => value && filters.set(name, String(value)));
    history.replaceState(null, "", filters.size ? `?${filters}` : location.pathname);
    setChildren(results, renderDebateList(session, filters));
  });
  const subtitle = "Open one to see why its answer won, or mark the right answer for tuning.";
  setChildren(main, renderPageHeading("Recent debates", subtitle), filterForm, results);
}

/**
 * @param {Session} session
 * @param {URLSearchParams} filters
 */
function renderFilterForm({ endpoints }, filters) {
  const endpointOptions = endpoints.map(({ name }) =>
    h("option", { value: name, selected: name === filters.get("endpoint") }, name),
  );
  const renderCheckbox = (/** @type {string} */ name) =>
    h("input", { type: "checkbox", name, value: 1, checked: filters.has(name) });
  const allOption = h("option", { value: "" }, "All");
  return h(
    "form.controls",
    renderField("Endpoint", h("select", { name: "endpoint" }, allOption, endpointOptions)),
    renderCheckboxField("Agents disagreed", renderCheckbox("disagreed")),
    renderCheckboxField("Degraded", renderCheckbox("degraded")),
  );
}

/**
 * @param {Session} session
 * @param {URLSearchParams} filters
 */
function renderDebateList(session, filters) {
  const query = new URLSearchParams(filters);
  const tableBody = h("tbody");
  const errorContainer = h("div");
  const container = h("div.stack");
  const headings = ["Question", "Answer", "Agreement", "Tokens", "Right answer"];
  const tableCard = h(
    "div.card.flush",
    { hidden: true },
    renderTable("Debates", headings, tableBody),
  );
  const loadRows = createAsyncHandler(errorContainer, async () => {
    const previousRowCount = tableBody.rows.length;
    /** @type {{data: DebateRow[], next: string | null}} */
    let page;
    do {
      page = await fetchJson(`/console/api/debates?${query}`);
      tableBody.append(...page.data.map((debate) => renderRow(debate, session)));
      if (page.next) query.set("after", page.next);
    } while (page.next && tableBody.rows.length < previousRowCount + MIN_ROWS_PER_LOAD);
    if (previousRowCount) tableBody.rows[previousRowCount]?.querySelector("a")?.focus();
    tableCard.hidden = false;
    moreButton.hidden = !page.next;
    if (!tableBody.rows.length) setChildren(container, renderEmptyList(filters.size > 0));
  });
  const moreButton = renderButton("Load more", loadRows);
  moreButton.click();
  return setChildren(container, tableCard, errorContainer, h("div.actions", moreButton));
}

/** @param {boolean} isFiltered */
const renderEmptyList = (isFiltered) =>
  isFiltered
    ? renderEmptyState("No debate matches", "Try fewer filters.")
    : renderEmptyState(
        "No debates yet",
        "Point an app at this proxy, or ",
        h("a", { href: "/console" }, "ask in the playground"),
        ". Debates are listed for as long as their transcripts are kept.",
      );

/**
 * @param {DebateRow} debate
 * @param {Session} session
 */
function renderRow(debate, session) {
  const { id: debateId, question, endpoint, protocol, created, agreement, tokens } = debate;
  const badges = [
    debate.stage != null && renderBadge(formatStage(debate.stage)),
    debate.abstained && renderBadge("Abstained", "warning"),
    debate.undecided && renderBadge("Undecided", "warning"),
    debate.disagreed && renderBadge("Disagreed"),
    debate.degraded && renderBadge("Degraded", "warning"),
    debate.shadow && renderBadge(debate.verifies ? "Verification" : "Shadow"),
  ];
  // Ignore errors: the dialog works without suggestions.
  const loadSuggestions = () => fetchTranscript(debateId).then(getLabelSuggestions, () => []);
  const labelControl = session.is_reviewer
    ? truncateText(debate.marked ?? "–", 24)
    : renderLabelButton({ debateId, question, answer: debate.marked }, loadSuggestions);
  return h(
    "tr",
    h(
      "td.lead",
      h(
        "a.clamp",
        { href: getTranscriptPageUrl(debateId), dir: "auto" },
        question || "A request without text",
      ),
      h("p.meta", h("span", joinWithDots(endpoint, protocol, renderRelativeTime(created))), badges),
    ),
    h(
      "td.answer",
      { "data-label": "Answer" },
      h("span.clamp", { dir: "auto" }, debate.answer || "–"),
    ),
    h(
      "td.number",
      { "data-label": "Agreement" },
      agreement == null ? "–" : formatPercent(agreement),
    ),
    h("td.number", { "data-label": "Tokens" }, tokens == null ? "–" : formatCount(tokens)),
    h("td.last", labelControl),
  );
}
