// The page that shows a stored transcript.

import {
  downloadFile,
  fetchJson,
  fetchTranscript,
  getDebateUrl,
  getLabelUrl,
  getReviewPageUrl,
  getTranscriptPageUrl,
} from "./api.js";
import { renderClaimTree } from "./claims.js";
import {
  createAsyncHandler,
  h,
  renderBadge,
  renderButton,
  renderLazyDetails,
  renderNotice,
  setChildren,
} from "./dom.js";
import { joinWithDots, renderRelativeTime } from "./format.js";
import { renderImageSection } from "./images.js";
import { getLabelSuggestions, renderLabelButton } from "./label-form.js";
import { renderQuoteLegend } from "./quotes.js";
import { getQuestion, renderQuestionHeading, renderRequestSection } from "./request.js";
import { createRoundsView } from "./rounds.js";
import { renderVerdictCard } from "./verdict.js";
import { renderVoteTable } from "./votes.js";

/**
 * @param {HTMLElement} main
 * @param {Session} session
 * @param {string} debateId
 */
export async function renderPage(main, session, debateId) {
  /** @type {Promise<LabelRow | null>} */
  const labelPromise = fetchJson(getLabelUrl(debateId));
  // During a Redis outage the label is unavailable, but the transcript may be readable.
  const [debate, label] = await Promise.all([
    fetchTranscript(debateId),
    labelPromise.catch(() => null),
  ]);
  const errorContainer = h("div");
  const labelTarget = { debateId, question: getQuestion(debate), answer: label?.answer };
  const metadata = joinWithDots(
    debate.endpoint,
    debate.protocol,
    renderRelativeTime(debate.created),
    h("span.mono", debateId),
  );
  const downloadTranscript = () => downloadFile(getDebateUrl(debateId), `${debateId}.json`);
  const heading = renderQuestionHeading(
    debate,
    [h("span", metadata), debate.shadow && renderBackgroundNote(debate)],
    renderButton("Download JSON", createAsyncHandler(errorContainer, downloadTranscript)),
    !session.is_reviewer &&
      debate.request &&
      renderLabelButton(labelTarget, () => getLabelSuggestions(debate), "Mark the right answer"),
  );
  const otherChoices = (debate.other_choices ?? []).map((choice, index) =>
    renderLazyDetails(`Choice ${index + 2}`, () => h("div.sections", renderChoice(choice))),
  );
  setChildren(
    main,
    heading,
    errorContainer,
    debate.status === "waiting" && renderWaitingNotice(debate, session),
    renderChoice(debate),
    otherChoices,
    h("section", h("h2", "Request"), renderRequestSection(debate)),
  );
}

/** @param {Transcript} debate */
const renderBackgroundNote = ({ verifies }) =>
  verifies
    ? [
        renderBadge("Verification: the last stage alone"),
        h("a", { href: getTranscriptPageUrl(verifies) }, "Open the answer that the app received"),
      ]
    : renderBadge("Shadow: the app was answered directly");

/**
 * @param {Pick<Transcript, "id" | "docket">} debate
 * @param {Session} session
 */
export function renderWaitingNotice({ id, docket: reviewRequest }, session) {
  const link = session.may_judge && h("a", { href: getReviewPageUrl(id) }, "Judge it now");
  const deadline = reviewRequest?.expires
    ? [" It times out ", renderRelativeTime(reviewRequest.expires), "."]
    : [];
  return renderNotice(["This debate waits for a person's verdict.", deadline, " ", link], "accent");
}

/** @param {DebateChoice} choice */
const renderChoice = (choice) => [
  choice.status !== "waiting" && renderVerdictCard(choice, "Verdict"),
  renderClaimTree(choice),
  renderImageSection(choice),
  renderVoteTable(choice),
  renderQuoteLegend(choice.turns),
  createRoundsView().update(choice),
];
