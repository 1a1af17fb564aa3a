// Renders the vote counts and each agent's answer per round.

import { h } from "./dom.js";
import { formatPercent, truncateText } from "./format.js";
import { formatStage, indexStagesByRound } from "./stages.js";

// The number of `data-color` values in turns.css.
const COLOR_COUNT = 6;

/**
 * Assigns a color to each vote and indexes the votes by agent.
 * @param {Tally[]} tallies
 * @param {Turn[]} [turns]
 * @returns {Map<number, AnnotatedTally>} Keyed by round number.
 */
export function annotateTallies(tallies, turns) {
  const stagesByRound = indexStagesByRound(turns);
  /** @type {Map<string, number>} */
  const colorsByAnswer = new Map();
  /** @type {Map<number | undefined, AgentVote>} */
  const latestVotes = new Map();
  let nextColor = 0;
  /**
   * @param {Tally} tally
   * @returns {AnnotatedTally}
   */
  function annotateTally(tally) {
    // Each stage of a cascade has its own agents.
    if (stagesByRound.get(tally.round) !== stagesByRound.get(tally.round - 1)) latestVotes.clear();
    const votes = tally.votes.map(({ answer, agents }) => {
      // A rephrased answer inherits its color from an agent whose vote is unchanged.
      const unchangedAgent = agents.find(
        (agent) => latestVotes.has(agent) && !tally.changed.includes(agent),
      );
      const color =
        colorsByAnswer.get(answer) ??
        latestVotes.get(unchangedAgent)?.color ??
        nextColor++ % COLOR_COUNT;
      colorsByAnswer.set(answer, color);
      return { answer, agents, color };
    });
    /** @type {Map<number, AgentVote>} */
    const votesByAgent = new Map();
    for (const vote of votes) {
      for (const agent of vote.agents) {
        const previousVote = latestVotes.get(agent);
        const changed = tally.changed.includes(agent);
        // If first-round votes carry over, an agent can appear twice; use its current vote.
        if (votesByAgent.has(agent) && changed === (vote.color === previousVote?.color)) continue;
        votesByAgent.set(agent, { ...vote, changed, previousAnswer: previousVote?.answer });
      }
    }
    votesByAgent.forEach((agentVote, agent) => latestVotes.set(agent, agentVote));
    return { ...tally, votes, votesByAgent };
  }
  return new Map(tallies.map((tally) => [tally.round, annotateTally(tally)]));
}

/** @param {{answer: string, color?: number}} vote */
export const renderAnswerChip = ({ answer, color }) =>
  h(
    "span.chip",
    { "data-color": color, title: truncateText(answer, 300), dir: "auto" },
    truncateText(answer, 80),
  );

/** @param {AnnotatedTally} tally */
export const renderVoteCounts = ({ votes }) =>
  votes.length
    ? votes.map((vote) => h("span.vote", renderAnswerChip(vote), `× ${vote.agents.length}`))
    : h("span.vote", "No answers to count");

/** @param {TurnKey} turn */
export const getTurnAnchor = ({ round, role, agent }) => `turn-${round}-${role}-${agent}`;

/**
 * Renders one column per agent and one row per round.
 * @param {DebateHistory} debate
 */
export function renderVoteTable({ tallies = [], turns, failures = [] }) {
  if (tallies.length < 2 || !tallies.some((tally) => tally.votes.length)) return null;
  const agentTurns = [...turns, ...failures].filter((turn) => turn.role === "agent");
  const anchors = new Set(agentTurns.map(getTurnAnchor));
  const agents = [...new Set(agentTurns.map((turn) => turn.agent))].sort(
    (left, right) => left - right,
  );
  /**
   * @param {AnnotatedTally} tally
   * @param {number} agent
   */
  function renderCell({ round, votesByAgent }, agent) {
    const agentVote = votesByAgent.get(agent);
    if (!agentVote) return h("td.muted", "–");
    const anchor = getTurnAnchor({ round, role: "agent", agent });
    const chip = renderAnswerChip(agentVote);
    if (!anchors.has(anchor)) return h("td", chip, h("span.note", "carried over"));
    return h(
      "td",
      h("a", { href: `#${anchor}` }, chip),
      agentVote.changed && h("span.note.changed", "changed"),
    );
  }
  const stagesByRound = indexStagesByRound(turns);
  /** @param {number} round */
  function formatRound(round) {
    const stage = stagesByRound.get(round);
    return stage === undefined ? `Round ${round}` : `${formatStage(stage)}, round ${round}`;
  }
  const rows = [...annotateTallies(tallies, turns).values()].map((tally) =>
    h(
      "tr",
      h("th", { scope: "row" }, formatRound(tally.round)),
      agents.map((agent) => renderCell(tally, agent)),
      h("td", tally.agreement === null ? "–" : formatPercent(tally.agreement)),
    ),
  );
  const headings = [...agents.map((agent) => `Agent ${agent + 1}`), "Agreement"];
  const headerCells = headings.map((heading) => h("th", { scope: "col" }, heading));
  const table = h("table.votes", h("thead", h("tr", h("td"), headerCells)), h("tbody", rows));
  return h("section", h("h2", "Answers by round"), h("div.card.flush.scroll-x", table));
}
