// The playground page, which runs a debate and renders its events as they arrive.

import { fetchTranscript, getTranscriptPageUrl, streamEvents } from "./api.js";
import { renderClaimTree } from "./claims.js";
import {
  h,
  renderButton,
  renderEmptyState,
  renderError,
  renderPageHeading,
  setChildren,
} from "./dom.js";
import { formatPlural } from "./format.js";
import { renderImageSection } from "./images.js";
import { buildChatRequest, createPlaygroundForm } from "./playground-form.js";
import { createRoundsView } from "./rounds.js";
import { renderSnippetButtons } from "./snippets.js";
import { renderWaitingNotice } from "./transcript.js";
import { renderVerdictCard } from "./verdict.js";

/** @typedef {{turns: Turn[], failures: TurnFailure[], tallies: Tally[]}} DebateProgress */

/**
 * @param {HTMLElement} main
 * @param {Session} session
 */
export function renderPage(main, session) {
  const heading = renderPageHeading(
    "Playground",
    "Ask a question, and watch the agents debate it.",
  );
  if (session.is_reviewer || !session.endpoints.length) {
    const link = h("a", { href: "/console/reviews" }, "Go to the reviews");
    setChildren(
      main,
      heading,
      renderEmptyState("This key cannot start debates", "It can read and judge them. ", link),
    );
    return;
  }
  /**
   * Non-null while a debate is running.
   * @type {AbortController | null}
   */
  let abortController = null;
  const startButton = h("button.primary", { title: "Ctrl+Enter" }, "Run debate");
  const stopButton = renderButton("Stop", () => abortController?.abort());
  const { form, getSelectedEndpoint } = createPlaygroundForm(
    session.endpoints,
    stopButton,
    startButton,
  );
  const hint = "Each agent's reply appears here as it arrives, round by round.";
  const results = h("div.sections", renderEmptyState("No debate yet", hint));
  stopButton.hidden = true;

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (abortController) return;
    abortController = new AbortController();
    stopButton.hidden = false;
    startButton.ariaBusy = "true";
    await runDebate(results, form, getSelectedEndpoint(), session, abortController.signal);
    if (document.activeElement === stopButton) startButton.focus();
    stopButton.hidden = true;
    startButton.ariaBusy = null;
    abortController = null;
  });
  heading.className = "visually-hidden";
  setChildren(main, heading, form, results);
  form.question.focus();
}

/**
 * Sends `request`, passes each progress event to `onProgress`, and returns the result.
 * @param {string} path
 * @param {ChatRequest} request
 * @param {AbortSignal} signal
 * @param {(event: PlaygroundProgressEvent) => void} [onProgress]
 */
async function streamDebate(path, request, signal, onProgress) {
  for await (const event of streamEvents(path, request, signal)) {
    if (event.kind === "error") throw new Error(event.data.message);
    if (event.kind === "finished") return event.data;
    onProgress?.(event);
  }
  throw new Error("The connection to the proxy was lost before the debate ended.");
}

/**
 * @param {HTMLElement} results
 * @param {HTMLFormElement} form
 * @param {Endpoint} endpoint
 * @param {Session} session
 * @param {AbortSignal} signal
 */
async function runDebate(results, form, endpoint, session, signal) {
  const baseUrl = `/console/api/e/${encodeURIComponent(endpoint.name)}`;
  const shouldCompare = form.compare.checked && !form.compare.disabled;
  const status = h("p.progress", { role: "status" });
  const actions = h("div.actions.align-end");
  const snippetErrorContainer = h("div");
  const errorContainer = h("div");
  const verdictContainer = h("div.columns");
  const evidenceContainer = h("div.sections");
  const roundsView = createRoundsView();
  /** @type {DebateProgress} */
  const progress = { turns: [], failures: [], tallies: [] };
  setChildren(
    results,
    h(
      "div.stack",
      h("div.actions", status, actions),
      snippetErrorContainer,
      errorContainer,
      verdictContainer,
    ),
    evidenceContainer,
    roundsView.element,
  );
  status.ariaBusy = "true";
  try {
    const request = await buildChatRequest(form, endpoint);
    const effectiveEndpoint = { ...endpoint, ...request.debate };
    const renderProgress = () => {
      const pendingTurns = getPendingTurns(progress, effectiveEndpoint);
      roundsView.update(progress, pendingTurns);
      status.textContent = describeProgress(progress, pendingTurns, effectiveEndpoint);
    };
    let animationFrameId = 0;
    const result = await streamDebate(`${baseUrl}/debates`, request, signal, ({ kind, data }) => {
      if (kind === "turns") progress.turns.push(data);
      else if (kind === "failures") progress.failures.push(data);
      else if (kind === "tallies") progress.tallies.push(data);
      else
        setChildren(
          actions,
          h("span.note", "Copy as"),
          renderSnippetButtons(baseUrl, request, snippetErrorContainer),
        );
      // Render at most once per animation frame.
      cancelAnimationFrame(animationFrameId);
      animationFrameId = requestAnimationFrame(renderProgress);
    }).finally(() => cancelAnimationFrame(animationFrameId));
    const transcript = result.has_transcript
      ? await fetchTranscript(result.id).catch(() => null)
      : null;
    // Update `progress` in place, so that a failed comparison still renders the final turns.
    const debate = Object.assign(progress, result, { ...transcript, request });
    if (transcript)
      actions.append(h("a.button", { href: getTranscriptPageUrl(debate.id) }, "Open transcript"));
    setChildren(evidenceContainer, renderClaimTree(debate), renderImageSection(debate));
    roundsView.update(debate);
    const isWaiting = debate.status === "waiting";
    setChildren(
      verdictContainer,
      isWaiting ? renderWaitingNotice(debate, session) : renderVerdictCard(debate, "Debate"),
    );
    if (shouldCompare) {
      // Run sequentially, so that the two requests do not affect each other's latency.
      status.textContent = "Making a single call…";
      const baseline = await streamDebate(`${baseUrl}/debates?single`, request, signal);
      setChildren(
        verdictContainer,
        renderVerdictCard(debate, "Debate", baseline),
        // The debate's tallies give an equal answer the same color on both cards.
        renderVerdictCard({ ...baseline, tallies: debate.tallies, turns: debate.turns }, "Single call"),
      );
    }
    status.textContent = isWaiting
      ? "Paused"
      : `Finished in ${formatPlural(debate.rounds, "round")}`;
  } catch (error) {
    status.textContent = signal.aborted ? "Stopped" : "Failed";
    if (!signal.aborted) setChildren(errorContainer, renderError(error));
    roundsView.update(progress);
  }
  status.ariaBusy = null;
}

/**
 * Returns the turns in progress. Only `panel` has a turn order that is known in advance.
 * @param {DebateProgress} progress
 * @param {Endpoint} endpoint
 * @returns {PendingTurn[]}
 */
function getPendingTurns({ turns, failures, tallies }, endpoint) {
  if (endpoint.protocol !== "panel" || endpoint.shadow || !endpoint.transcripts) return [];
  const round = tallies.length + 1;
  const completedTurns = [...turns, ...failures].filter((turn) => turn.round === round);
  if (round > endpoint.rounds || (endpoint.stops_on_agreement && tallies.at(-1)?.agreement === 1)) {
    return endpoint.judge && !completedTurns.length
      ? [{ round, role: "judge", agent: 0, pending: true }]
      : [];
  }
  const agentTurns = [...completedTurns, ...failures].filter((turn) => turn.role === "agent");
  const inactiveAgents = new Set(agentTurns.map((turn) => turn.agent));
  const activeAgents = [...Array(endpoint.agents).keys()].filter(
    (agent) => !inactiveAgents.has(agent),
  );
  return activeAgents.map((agent) => ({ round, role: "agent", agent, pending: true }));
}

/**
 * @param {DebateProgress} progress
 * @param {PendingTurn[]} pendingTurns
 * @param {Endpoint} endpoint
 */
function describeProgress({ turns }, [nextTurn], { rounds }) {
  if (nextTurn?.role === "judge") return "The judge is reading…";
  if (nextTurn) return `Round ${nextTurn.round} of ${rounds}…`;
  return turns.length ? `Debating: ${formatPlural(turns.length, "turn")} so far…` : "Debating…";
}
