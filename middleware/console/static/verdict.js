// Renders a debate's verdict, with its agreement, usage and cost.

import { h, renderBadge } from "./dom.js";
import {
  formatConfidence,
  formatCount,
  formatDollars,
  formatDuration,
  formatPercent,
  formatPlural,
} from "./format.js";
import { renderMarkdown, renderPlainText, renderReply, renderToolCall } from "./prose.js";
import { formatStage, renderStageList } from "./stages.js";
import { renderPositionBadge } from "./turn.js";
import { annotateTallies, renderAnswerChip } from "./votes.js";

const JUDGED_BY_DESCRIPTIONS = {
  human: "Decided by a person",
  model: "Decided by the judge",
  fallback: "Nobody judged in time, so the model did",
};

/** @type {Record<string, string | undefined>} */
const UNDECIDED_DESCRIPTIONS = {
  order_dependent: "The judge's choice changed with the order",
  low_confidence: "The judge was not confident enough",
  unreadable: "The judge's verdict could not be parsed",
  judge_failed: "The judge's call failed",
  speaker_failed: "A debater's call failed",
  timed_out: "Nobody judged in time",
  abstained: "The judge chose neither position",
  estimator_refuted: "The estimator was refuted",
};

/** @param {Verdict | ToolReview} decision */
const describeUndecided = ({ undecided }) => UNDECIDED_DESCRIPTIONS[undecided ?? ""];

/** @param {DebateResult} result */
function describeDecision({ verdict, protocol, decided_by: decidedBy, tallies = [] }) {
  if (verdict.abstained) return "The app received a refusal instead of an answer";
  const answeringProtocol = verdict.stages?.at(-1)?.protocol ?? protocol;
  if (verdict.winner === null || answeringProtocol === "direct") return describeUndecided(verdict);
  if (verdict.principles)
    return `${formatPlural(verdict.revisions ?? 0, "revision")} against the principles`;
  if (verdict.uncontested) return "Uncontested";
  if (verdict.judged_by) return JUDGED_BY_DESCRIPTIONS[verdict.judged_by];
  if (verdict.winner === "judge") return "Written by the judge";
  if (typeof verdict.winner !== "number" || verdict.positions) return "";
  const winner = `Agent ${verdict.winner + 1}`;
  // `agreement` is null both for a single reply and for open-ended replies.
  if (decidedBy === "single") return `${winner}'s reply was the only one that counted`;
  if (verdict.agreement === null) return `${winner}'s reply is the most typical`;
  const [leader, runnerUp] = tallies.at(-1)?.votes ?? [];
  const isTie = runnerUp && leader.agents.length === runnerUp.agents.length;
  return isTie ? `A tie, which went to ${winner}` : `${winner} won the vote`;
}

/**
 * @param {number} value
 * @param {number} baselineValue
 */
const renderRatio = (value, baselineValue = 0) =>
  baselineValue > 0 &&
  h("span.muted", ` ${(value / baselineValue).toFixed(value < baselineValue ? 2 : 1)}×`);

/**
 * @param {string} name
 * @param {Child[]} value
 */
const renderStatistic = (name, ...value) => h("div", h("dt", name), h("dd", value));

/**
 * @param {DebateResult} result
 * @param {DebateResult} [baseline]
 */
function renderStatistics({ verdict, agreement, calls, usage, seconds, cost }, baseline) {
  const tokens = usage?.total_tokens;
  return h(
    "dl.statistics",
    agreement != null && renderStatistic("Agreement", formatPercent(agreement)),
    verdict.confidence != null &&
      renderStatistic("Confidence", formatConfidence(verdict.confidence)),
    calls != null && renderStatistic("Calls", formatCount(calls)),
    tokens != null &&
      renderStatistic(
        "Tokens",
        formatCount(tokens),
        renderRatio(tokens, baseline?.usage?.total_tokens),
      ),
    seconds != null &&
      renderStatistic("Time", formatDuration(seconds), renderRatio(seconds, baseline?.seconds)),
    cost != null && renderStatistic("Cost", formatDollars(cost), renderRatio(cost, baseline?.cost ?? 0)),
  );
}

/** @param {number | null} probability */
export const renderProbability = (probability) =>
  h(
    "div.probability",
    h("strong", probability == null ? "–" : formatPercent(probability)),
    h("span.bar", h("span", { style: { width: formatPercent(probability ?? 0) } })),
  );

/**
 * @param {string[]} positions
 * @param {Partial<Verdict>} verdict
 */
export function renderPositionList(positions, { winner, probabilities } = {}) {
  const items = positions.map((position, index) =>
    h(
      "li",
      renderPositionBadge(index),
      renderPlainText(position),
      position === winner && renderBadge("Wins", "success"),
      probabilities && renderProbability(probabilities[index]),
    ),
  );
  return h("ul.positions", items);
}

/** @param {string[]} principles */
function renderViolatedPrinciples(principles) {
  const items = principles.map((principle) => h("li", principle));
  return (
    items.length > 0 && h("div.prose", h("h3.note", "Principles found broken"), h("ul", items))
  );
}

/** @param {ToolReview} review */
const renderToolReview = (review) =>
  h(
    "div.stack.review",
    h(
      "div.actions",
      h("h3", "Review of the proposed action"),
      review.released ? renderBadge("Released", "success") : renderBadge("Withheld", "error"),
      h("span.note", describeUndecided(review)),
    ),
    review.released
      ? review.reasons && renderMarkdown(review.reasons)
      : review.calls.map((functionCall) => renderToolCall({ function: functionCall })),
  );

/** @param {DebateResult} result */
function getVerdictColor({ tallies = [], turns, verdict }) {
  const votes = [...annotateTallies(tallies, turns).values()].flatMap((tally) => tally.votes);
  return votes.findLast((vote) => vote.answer === verdict.answer)?.color;
}

/** @param {DebateResult} result */
function renderStatusBadges({ verdict, verifies }) {
  const { winner, review, abstained, stage } = verdict;
  const isUndecided = winner === null && !review && !abstained;
  return [
    abstained && renderBadge("Abstained", "warning"),
    isUndecided && renderBadge("Undecided", "warning"),
    stage == null
      ? verdict.stopped_early && renderBadge("Stopped early")
      : !verifies && renderBadge(formatStage(stage)),
  ];
}

/**
 * @param {DebateResult} result
 * @param {string} title
 * @param {DebateResult} [baseline] A single call, to show tokens, time and cost as ratios.
 */
export function renderVerdictCard(result, title, baseline) {
  const { verdict } = result;
  const { positions, answer, reasons } = verdict;
  const isContentRedundant = positions?.includes(verdict.content) || describeUndecided(verdict);
  return h(
    "section.card.turn.verdict",
    { "aria-label": title },
    h(
      "header",
      h("h2", title),
      h("span.note", describeDecision(result)),
      renderStatusBadges(result),
      result.degraded && renderBadge("Degraded", "warning"),
      h(
        "span.turn-answer",
        answer && !positions && renderAnswerChip({ answer, color: getVerdictColor(result) }),
      ),
    ),
    positions && renderPositionList(positions, verdict),
    !isContentRedundant && h("div.message-body", renderReply(verdict)),
    reasons && h("div.reasons", h("h3.note", "Reasons"), renderMarkdown(reasons)),
    verdict.broken && renderViolatedPrinciples(verdict.broken),
    verdict.review && renderToolReview(verdict.review),
    verdict.stages && !result.verifies && renderStageList(verdict.stages),
    renderStatistics(result, baseline),
  );
}
