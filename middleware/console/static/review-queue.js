// The page that lists debates awaiting a human verdict.

import { fetchJson, getReviewPageUrl } from "./api.js";
import { h, renderEmptyState, renderPageHeading, renderTable, setChildren } from "./dom.js";
import { joinWithDots, renderRelativeTime, toLetter, truncateText } from "./format.js";

const POLL_INTERVAL_MS = 5000;

/**
 * @param {HTMLElement} main
 * @param {Session} session
 */
export async function renderPage(main, session) {
  const heading = renderPageHeading("Reviews", "Debates that wait for a person's verdict.");
  if (!session.may_judge) {
    const hint = ["Sign in with a key that has ", h("code", "role: reviewer"), " and this tenant."];
    setChildren(main, heading, renderEmptyState("Judging needs a reviewer's key", hint));
    return;
  }
  const results = h("div");
  /** @type {string | undefined} */
  let renderedIds;
  async function refreshQueue() {
    /** @type {{data: ReviewRow[]}} */
    const { data: reviews } = await fetchJson("/v1/reviews");
    // Render only on a change, because rendering resets the keyboard focus.
    const debateIds = reviews.map(({ id }) => id).join();
    if (debateIds !== renderedIds)
      setChildren(results, reviews.length ? renderQueue(reviews) : renderEmptyQueue());
    renderedIds = debateIds;
  }
  await refreshQueue();
  setChildren(main, heading, results);
  // Ignore a failed poll, such as during a proxy restart; the next poll retries.
  setInterval(() => document.hidden || refreshQueue().catch(() => {}), POLL_INTERVAL_MS);
}

const renderEmptyQueue = () =>
  renderEmptyState(
    "Nothing is waiting",
    "Debates on endpoints with ",
    h("code", "judge: {human: true}"),
    " appear here as soon as the debaters have spoken.",
  );

/** @param {ReviewRow[]} reviews */
function renderQueue(reviews) {
  const tableBody = h("tbody", reviews.map(renderRow));
  return h(
    "div.card.flush",
    renderTable("Waiting debates", ["Question", "Positions", "Times out"], tableBody),
  );
}

/**
 * @param {string} position
 * @param {number} index
 */
const renderPosition = (position, index) =>
  h(
    "p.clamp",
    h("span.position-badge", { "data-color": index }, toLetter(index)),
    h("bdi", truncateText(position, 200)),
  );

/** @param {ReviewRow} review */
function renderRow({ id, question, positions, endpoint, created, expires }) {
  const title = truncateText(question, 300) || "A request without text";
  return h(
    "tr",
    h(
      "td.lead",
      h("a.clamp", { href: getReviewPageUrl(id), dir: "auto" }, title),
      h("p.meta", h("span", joinWithDots(endpoint, renderRelativeTime(created)))),
    ),
    h("td.positions", positions.map(renderPosition)),
    h("td.last", { "data-label": "Times out" }, renderRelativeTime(expires)),
  );
}
