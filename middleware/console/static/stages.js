// Renders the stages of a cascade. The console numbers them from 1, as it does agents.

import { h, renderBadge } from "./dom.js";
import { formatConfidence, formatPercent, joinWithDots, toSentenceCase } from "./format.js";

/** @type {Record<string, string | undefined>} */
const REJECTION_DESCRIPTIONS = {
  split: "The vote was not decisive",
  not_comparable: "Fewer than two answers could be compared",
  invalid: "Its reply was empty, truncated or in the wrong format",
  undecided: "It reached no decision",
  low_agreement: "Agreement did not reach min_agreement",
  low_confidence: "Confidence did not reach min_confidence",
};

/** @type {Record<StageRecord["result"], StatusVariant>} */
const RESULT_VARIANTS = {
  accepted: "success",
  rejected: "neutral",
  failed: "warning",
  abstained: "warning",
};

/** @param {number} index */
export const formatStage = (index) => `Stage ${index + 1}`;

/**
 * Maps a round number to the index of its stage. Empty for other protocols.
 * @param {Turn[]} turns
 */
export const indexStagesByRound = (turns = []) =>
  new Map(
    turns.flatMap(({ round, details }) => (details?.stage == null ? [] : [[round, details.stage]])),
  );

/**
 * @param {StageRecord} stage
 * @param {number} index
 */
function renderStage({ protocol, result, reason, agreement, confidence }, index) {
  const description = joinWithDots(
    protocol,
    reason && (REJECTION_DESCRIPTIONS[reason] ?? toSentenceCase(reason)),
    agreement != null && `agreement ${formatPercent(agreement)}`,
    confidence != null && `confidence ${formatConfidence(confidence)}`,
  );
  return h(
    "li",
    h("strong", formatStage(index)),
    renderBadge(toSentenceCase(result), RESULT_VARIANTS[result]),
    h("span.note", description),
  );
}

/** @param {StageRecord[]} stages */
export const renderStageList = (stages) =>
  h("ol.stages", { "aria-label": "Stages" }, stages.map(renderStage));
