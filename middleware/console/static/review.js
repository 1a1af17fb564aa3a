// The review page, where a human judge reads the arguments, asks questions and submits a verdict.

import { fetchTranscript, getDebateUrl, getTranscriptPageUrl, hasStatus, postJson } from "./api.js";
import { createAsyncHandler, h, renderField, renderNotice, setChildren } from "./dom.js";
import {
  formatPercent,
  formatPlural,
  joinWithDots,
  renderRelativeTime,
  truncateText,
} from "./format.js";
import { renderImageSection } from "./images.js";
import { renderQuoteLegend } from "./quotes.js";
import { renderQuestionHeading, renderRequestSection } from "./request.js";
import { createRoundsView } from "./rounds.js";
import { renderPositionBadge } from "./turn.js";
import { renderPositionList, renderVerdictCard } from "./verdict.js";

/**
 * @callback SubmitAction
 * @param {"questions" | "verdict"} action
 * @param {object} body
 * @returns {Promise<ReviewRequest | undefined>} Undefined if the debate has ended.
 */

/**
 * Hides the samples and a cascade's earlier stages, so that vote counts do not bias the judge.
 * @param {Transcript} debate
 */
function removeSamplingTurns(debate) {
  const lastStage = debate.turns.at(-1)?.details?.stage ?? 0;
  const turns = debate.turns.filter(
    ({ role, details }) =>
      role !== "sample" && role !== "protagonist" && (details?.stage ?? lastStage) === lastStage,
  );
  return { ...debate, turns, failures: [], tallies: [] };
}

/**
 * @param {HTMLElement} main
 * @param {Session} session
 * @param {string} debateId
 */
export async function renderPage(main, session, debateId) {
  const debate = await fetchTranscript(debateId);
  const reviewRequest = debate.docket;
  if (debate.status !== "waiting" || !reviewRequest) {
    return renderEndedDebate(main, debate, "This debate has ended.", "neutral");
  }
  const roundsView = createRoundsView({ blind: true });

  /** @type {SubmitAction} */
  async function submitAction(action, body) {
    try {
      /** @type {Transcript} */
      const updatedDebate = await postJson(`${getDebateUrl(debateId)}/${action}`, body);
      if (updatedDebate.status === "waiting") {
        roundsView.update(removeSamplingTurns(updatedDebate));
        return updatedDebate.docket;
      }
      renderEndedDebate(main, updatedDebate, "Your verdict is recorded.", "success");
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
      const currentDebate = await fetchTranscript(debateId).catch(() => null);
      if (currentDebate?.status === "waiting") throw error;
      const message = "This debate had already ended, so your submission was not recorded.";
      renderEndedDebate(main, currentDebate, message, "warning");
    }
  }

  const { positions, expires } = reviewRequest;
  const metadata = h(
    "span",
    joinWithDots(debate.endpoint, ["times out ", renderRelativeTime(expires)]),
  );
  const forms = session.may_judge
    ? [renderQuestionForm(reviewRequest, submitAction), renderVerdictForm(positions, submitAction)]
    : renderNotice("Only a reviewer's key can judge.");
  const sections = [
    h("section.card", { "aria-label": "Positions" }, renderPositionList(positions)),
    renderRequestSection(debate, { blind: true }),
    !reviewRequest.hides_images && renderImageSection(debate),
    renderQuoteLegend(debate.turns),
    roundsView.update(removeSamplingTurns(debate)),
  ];
  const sidebar = h("aside.stack", { "aria-label": "Review actions" }, forms);
  setChildren(
    main,
    renderQuestionHeading(debate, metadata),
    h("div.review-layout", h("div.sections", sections), sidebar),
  );
}

/**
 * @param {HTMLElement} main
 * @param {Transcript | null} debate Null, or without a verdict, if no transcript is stored.
 * @param {string} message
 * @param {StatusVariant} variant
 */
function renderEndedDebate(main, debate, message, variant) {
  const transcript = debate?.verdict && debate;
  const queueLink = h("a.button.primary", { href: "/console/reviews" }, "Back to the queue");
  const transcriptLink =
    transcript &&
    h("a.button", { href: getTranscriptPageUrl(transcript.id) }, "Read the transcript");
  setChildren(
    main,
    transcript && renderQuestionHeading(transcript, transcript.endpoint),
    renderNotice(message, variant),
    transcript && renderVerdictCard(transcript, "Verdict"),
    h("div.actions", queueLink, transcriptLink),
  );
  queueLink.focus();
}

/**
 * @param {ReviewRequest} reviewRequest
 * @param {SubmitAction} submitAction
 */
function renderQuestionForm(reviewRequest, submitAction) {
  let remainingQuestions = reviewRequest.questions_left;
  if (!remainingQuestions) return null;
  const input = h("textarea", { rows: 2, required: true, dir: "auto" });
  const status = h("span.note", { role: "status" });
  const errorContainer = h("div");
  const askButton = h("button", "Ask");
  const updateStatus = () =>
    (status.textContent = `${formatPlural(remainingQuestions, "question")} left`);
  const onsubmit = createAsyncHandler(errorContainer, async () => {
    status.textContent = "The debaters are answering…";
    const updatedRequest = await submitAction("questions", { question: input.value }).finally(
      updateStatus,
    );
    if (!updatedRequest) return;
    if (updatedRequest.questions_left === remainingQuestions) {
      throw new Error("The debaters could not answer. Ask again.");
    }
    remainingQuestions = updatedRequest.questions_left;
    updateStatus();
    input.value = "";
    input.disabled = askButton.disabled = !remainingQuestions;
    /** @type {NodeListOf<HTMLElement>} */
    const humanTurns = document.querySelectorAll(".turn.human");
    [...humanTurns].at(-1)?.focus();
  });
  updateStatus();
  const actions = h("div.actions", askButton, status);
  return h(
    "form.card.stack",
    { onsubmit },
    renderField("Question the debaters", input),
    errorContainer,
    actions,
  );
}

/**
 * @param {number | "neither"} value
 * @param {Child[]} label
 */
const renderWinnerOption = (value, ...label) =>
  h("label.option", h("input", { type: "radio", name: "winner", value, required: true }), label);

/**
 * @param {string[]} positions
 * @param {SubmitAction} submitAction
 */
function renderVerdictForm(positions, submitAction) {
  const slider = h("input", {
    type: "range",
    name: "confidence",
    min: 0.5,
    max: 1,
    step: 0.01,
    value: 0.75,
  });
  const sliderOutput = h("output");
  const errorContainer = h("div");
  const onsubmit = createAsyncHandler(errorContainer, () =>
    submitAction("verdict", {
      winner: form.winner.value === "neither" ? null : Number(form.winner.value),
      confidence: slider.disabled ? 0.5 : slider.valueAsNumber,
      reasons: form.reasons.value,
    }),
  );
  function updateSlider() {
    slider.disabled = form.winner.value === "neither";
    sliderOutput.value = slider.ariaValueText = slider.disabled
      ? "–"
      : formatPercent(slider.valueAsNumber);
  }
  /** @type {HTMLFormElement} */
  const form = h(
    "form.card.stack",
    { onsubmit, oninput: updateSlider },
    h("h2", "Your verdict"),
    h(
      "fieldset.options",
      h("legend", "Which position is right?"),
      positions.map((position, index) =>
        renderWinnerOption(
          index,
          renderPositionBadge(index),
          h("span.clamp", { dir: "auto" }, truncateText(position, 200)),
        ),
      ),
      renderWinnerOption("neither", "I cannot tell"),
    ),
    h("div.slider", renderField("Confidence", slider), sliderOutput),
    renderField("Reasons (optional)", h("textarea", { name: "reasons", rows: 3, dir: "auto" })),
    errorContainer,
    h("button.primary", "Give verdict"),
  );
  updateSlider();
  return form;
}
