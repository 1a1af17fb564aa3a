// Renders a debate's turns as one section per round, each with rows of cards.

import { h } from "./dom.js";
import { formatStage } from "./stages.js";
import { renderFailureCard, renderPendingCard, renderTurnCard } from "./turn.js";
import { annotateTallies, renderVoteCounts } from "./votes.js";

const DECISION_ROLES = new Set(["judge", "writer"]);

/**
 * Maps a role to the opposing role whose row it shares.
 * @type {Record<string, string>}
 */
const OPPOSING_ROLES = { challenger: "defender", estimator: "prover", critic: "author" };
/** @param {TurnKey} turn */
const getRowRole = ({ role }) => OPPOSING_ROLES[role] ?? role;
// Rows of these roles keep chronological order; other rows are sorted by agent index.
const SEQUENTIAL_ROLES = new Set(["prover", "author"]);

/**
 * A round number, or "review" for the turns of a tool review.
 * @typedef {number | "review"} SectionKey
 */
/**
 * @typedef {object} SectionOptions
 * @property {boolean} blind
 * @property {boolean} showsStages
 * @property {Turn} [returnedTurn]
 * @property {string[]} [positions]
 * @property {StageRecord[]} [stages]
 */

/**
 * @param {TurnEntry} turn
 * @returns {SectionKey}
 */
function getSectionKey(turn) {
  const isReview = ("details" in turn && turn.details?.review) || getRowRole(turn) === "defender";
  return isReview ? "review" : turn.round;
}

/**
 * Groups consecutive turns that have the same round and row role.
 * @param {TurnEntry[]} turns
 */
function groupIntoRows(turns) {
  /** @type {TurnEntry[][]} */
  const rows = [];
  for (const turn of turns) {
    const lastRow = rows.at(-1);
    if (lastRow?.[0].round === turn.round && getRowRole(lastRow[0]) === getRowRole(turn))
      lastRow.push(turn);
    else rows.push([turn]);
  }
  return rows.map((row) =>
    SEQUENTIAL_ROLES.has(getRowRole(row[0]))
      ? row
      : row.sort((left, right) => left.agent - right.agent),
  );
}

/**
 * @param {SectionKey} sectionKey
 * @param {TurnEntry[]} turns
 * @param {SectionOptions} options
 */
function getSectionTitle(sectionKey, turns, { showsStages, stages }) {
  if (sectionKey === "review") return "Review of the proposed action";
  const isJudgment = turns.every(({ role }) => DECISION_ROLES.has(role));
  const title = isJudgment ? "Judgment" : `Round ${sectionKey}`;
  // A running debate has no stage records, and a failure has no details.
  const stage =
    turns.find((turn) => "content" in turn)?.details?.stage ??
    stages?.findLastIndex((record) => record.first_round <= sectionKey);
  return showsStages && stage != null ? `${formatStage(stage)}, ${title.toLowerCase()}` : title;
}

/**
 * Finds the turn whose text was returned to the client.
 * @param {DebateHistory} debate
 */
const findReturnedTurn = ({ turns, verdict }) =>
  turns.findLast(
    ({ role, agent, content }) =>
      (role === "agent" ? agent : role) === verdict?.winner && content === verdict.content,
  );

/**
 * A section is re-rendered for each new turn. Reusing its cards preserves their expanded state.
 * @type {WeakMap<Turn, {stateKey: string, element: HTMLElement}>}
 */
const cardCache = new WeakMap();

/**
 * @param {TurnEntry} turn
 * @param {AnnotatedTally | undefined} tally
 * @param {SectionOptions} options
 */
function renderCard(turn, tally, options) {
  if ("pending" in turn) return renderPendingCard(turn);
  if ("reason" in turn) return renderFailureCard(turn);
  const agentVote = turn.role === "agent" ? tally?.votesByAgent.get(turn.agent) : undefined;
  const isReturned = turn === options.returnedTurn;
  const stateKey = [Boolean(agentVote), isReturned].join();
  const cachedCard = cardCache.get(turn);
  if (cachedCard?.stateKey === stateKey) return cachedCard.element;
  const element = renderTurnCard(turn, { ...options, agentVote, isReturned });
  cardCache.set(turn, { stateKey, element });
  return element;
}

/**
 * @param {SectionKey} sectionKey
 * @param {TurnEntry[]} turns
 * @param {AnnotatedTally | undefined} tally
 * @param {SectionOptions} options
 */
const renderSection = (sectionKey, turns, tally, options) =>
  h(
    "section",
    h(
      "header.round",
      h("h2", getSectionTitle(sectionKey, turns, options)),
      tally && renderVoteCounts(tally),
    ),
    groupIntoRows(turns).map((row) =>
      h(
        "div.turns",
        row.map((turn) => renderCard(turn, tally, options)),
      ),
    ),
  );

/** `update` can be called repeatedly during a debate, and re-renders only the changed sections. */
export function createRoundsView({ blind = false } = {}) {
  const element = h("div.sections");
  /** @type {Map<SectionKey, {stateKey: string, section: HTMLElement}>} */
  const renderedSections = new Map();
  /**
   * @param {DebateHistory} debate
   * @param {PendingTurn[]} pendingTurns
   */
  function update(debate, pendingTurns = []) {
    const talliesByRound = annotateTallies(debate.tallies ?? [], debate.turns);
    const returnedTurn = findReturnedTurn(debate);
    const positions = debate.verdict?.positions ?? debate.docket?.positions;
    const stages = debate.verdict?.stages;
    // A verification runs the last stage alone, at index 0.
    const options = { blind, showsStages: !debate.verifies, returnedTurn, positions, stages };
    const allTurns = [...debate.turns, ...(debate.failures ?? []), ...pendingTurns];
    const turnsBySection = Map.groupBy(allTurns, getSectionKey);
    for (const [sectionKey, turns] of turnsBySection) {
      const tally = sectionKey === "review" ? undefined : talliesByRound.get(sectionKey);
      const pendingCount = turns.filter((turn) => "pending" in turn).length;
      const hasReturnedTurn = turns.some((turn) => turn === returnedTurn);
      const stateKey = [turns.length, pendingCount, Boolean(tally), hasReturnedTurn].join();
      const previous = renderedSections.get(sectionKey);
      if (previous?.stateKey === stateKey) continue;
      const section = renderSection(sectionKey, turns, tally, options);
      if (previous) previous.section.replaceWith(section);
      else element.append(section);
      renderedSections.set(sectionKey, { stateKey, section });
    }
    for (const [sectionKey, { section }] of renderedSections) {
      if (turnsBySection.has(sectionKey)) continue;
      section.remove();
      renderedSections.delete(sectionKey);
    }
    return element;
  }
  return { element, update };
}
