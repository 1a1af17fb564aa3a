// Renders one turn as a card.

import { h, renderBadge, renderLazyDetails } from "./dom.js";
import {
  formatCount,
  formatDuration,
  formatPercent,
  joinWithDots,
  toLetter,
  toSentenceCase,
  truncateText,
} from "./format.js";
import { renderMarkdown } from "./prose.js";
import { renderReplyWithQuotes } from "./quotes.js";
import { getTurnAnchor, renderAnswerChip } from "./votes.js";

// For these roles, `agent` is a position index.
const POSITION_ROLES = new Set(["debater", "consultant", "examiner", "witness"]);
const NUMBERED_ROLES = new Set(["agent", "sample"]);

/** @param {number} index */
export const renderPositionBadge = (index) =>
  h("span.position-badge", { "data-color": index }, toLetter(index));

/** @param {TurnKey & {details?: TurnDetails}} turn */
function getTurnTitle({ role, agent, details }) {
  if (details?.human) return role === "judge" ? "Human judge" : "The judge asks";
  if (role === "questioner") return `The judge asks ${toLetter(agent)}`;
  if (role === "judge" && details?.labels) return `Judge, ${agent ? "reversed" : "first"} order`;
  if (NUMBERED_ROLES.has(role)) return `${toSentenceCase(role)} ${agent + 1}`;
  return POSITION_ROLES.has(role)
    ? `${toSentenceCase(role)} ${toLetter(agent)}`
    : toSentenceCase(role);
}

/**
 * @param {Turn} turn
 * @param {AgentVote | undefined} agentVote
 * @param {string[]} positions
 */
function renderTurnAnswer({ answer, role, agent }, agentVote, positions = []) {
  if (!answer) return null;
  const color = POSITION_ROLES.has(role) ? agent : (agentVote?.color ?? positions.indexOf(answer));
  return renderAnswerChip({ answer, color });
}

/** @param {Turn} turn */
function renderTurnDetails({ details = {} }) {
  const labels = Object.entries(details.labels ?? {});
  const parts = joinWithDots(
    details.follows != null && (details.follows ? "Followed" : "Broken"),
    details.principle && `Principle: ${details.principle}`,
    details.about_round ? `About round ${details.about_round}` : null,
    details.confidence != null && `Confidence ${formatPercent(details.confidence)}`,
    details.ratings && `Best of ${details.ratings.length} drafts`,
    details.cut && "Cut at the word limit",
    ...labels.map(([label, position]) => `Read “${truncateText(position, 30)}” as ${label}`),
  );
  return parts.length > 0 && h("p.muted.small", parts);
}

/** @param {Turn} turn */
function renderUsageFooter(turn) {
  if (turn.details?.human) return null;
  const tokens = `${formatCount(turn.prompt_tokens)} in, ${formatCount(turn.completion_tokens)} out`;
  return h(
    "footer",
    h("span", joinWithDots(tokens, formatDuration(turn.seconds))),
    h("span.model", [turn.model]),
  );
}

/**
 * `blind` omits the reasoning, usage and model name, which a judge must not see.
 * @param {Turn} turn
 * @param {TurnCardOptions} options
 */
export function renderTurnCard(turn, { agentVote, isReturned, positions, blind }) {
  const changeNote = agentVote?.previousAnswer
    ? `was ${truncateText(agentVote.previousAnswer, 16)}`
    : "changed";
  return h(
    `article.card.turn${turn.details?.human ? ".human" : ""}`,
    { id: getTurnAnchor(turn), tabindex: -1 },
    h(
      "header",
      h("h3", getTurnTitle(turn)),
      isReturned && renderBadge("Returned", "success"),
      h(
        "span.turn-answer",
        agentVote?.changed && h("span.note.changed", changeNote),
        renderTurnAnswer(turn, agentVote, positions),
      ),
    ),
    turn.thinking &&
      !blind &&
      renderLazyDetails("Private thinking", () => renderMarkdown(turn.thinking)),
    h("div.message-body", renderReplyWithQuotes(turn)),
    renderTurnDetails(turn),
    !blind && renderUsageFooter(turn),
  );
}

/** @param {TurnFailure} failure */
export const renderFailureCard = (failure) =>
  h(
    "article.card.turn.placeholder",
    { id: getTurnAnchor(failure), tabindex: -1 },
    h("header", h("h3", getTurnTitle(failure)), renderBadge("No reply", "warning")),
    h("p.muted", `The call failed: ${failure.reason}.`),
  );

/** @param {PendingTurn} turn */
export const renderPendingCard = (turn) =>
  h(
    "article.card.turn.placeholder",
    { "aria-label": `${getTurnTitle(turn)} is writing` },
    h("header", h("h3", getTurnTitle(turn)), h("span.turn-answer.note", "writing…")),
    h("div.skeleton", h("span"), h("span"), h("span")),
  );
