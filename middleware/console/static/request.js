// Renders the client's request: its question, messages, source and parameters.

import { h, renderLazyDetails } from "./dom.js";
import { formatCount, formatJson, formatPlural, toSentenceCase, truncateText } from "./format.js";
import { renderPlainText, renderToolCall } from "./prose.js";

const MAX_TITLE_CHARACTERS = 320;

/** @param {ChatMessage["content"]} content */
const getContentText = (content) =>
  Array.isArray(content)
    ? content.map((part) => part.text ?? `[${part.type}]`).join("\n")
    : (content ?? "");

/** @param {DebateHistory} debate */
export function getQuestion({ request, docket: reviewRequest }) {
  const content = request?.messages.findLast(({ role }) => role === "user")?.content;
  const textContent = Array.isArray(content) ? content.filter((part) => part.text) : content;
  return getContentText(textContent).trim() || reviewRequest?.question || "A request without text";
}

/**
 * @param {Transcript} debate
 * @param {Child} metadata
 * @param {Child[]} actions
 */
export function renderQuestionHeading(debate, metadata, ...actions) {
  // The document title is stored in the browser history, so it must not contain request text.
  document.title = `Debate ${debate.id.slice(4, 12)} · debate-proxy`;
  const title = h(
    "h1.question",
    { dir: "auto" },
    truncateText(getQuestion(debate), MAX_TITLE_CHARACTERS),
  );
  return h("header.page", h("div", title, h("p.meta", metadata)), h("div.actions", actions));
}

/** @param {ChatMessage} message */
const renderMessage = ({ role, content, tool_calls: toolCalls }) =>
  h(
    "div.message",
    h("h3.note", toSentenceCase(role)),
    h("div.message-body", renderPlainText(getContentText(content)), toolCalls?.map(renderToolCall)),
  );

/**
 * `blind` omits the source and parameters, which a judge must not see.
 * @param {DebateHistory} debate
 */
export function renderRequestSection(debate, { blind = false } = {}) {
  if (!debate.request)
    return h("p.muted", "The request was too large to store with its transcript.");
  const { messages, debate: { source, ...overrides } = {}, ...parameters } = debate.request;
  const visibleParameters = {
    ...parameters,
    ...(Object.keys(overrides).length && { debate: overrides }),
  };
  const conversation = renderLazyDetails(
    `Conversation, ${formatPlural(messages.length, "message")}`,
    () => messages.map(renderMessage),
  );
  // The heading truncates a long question, so expand the full text for a judge.
  conversation.open = blind && getQuestion(debate).length > MAX_TITLE_CHARACTERS;
  return h(
    "div.card.flush.request",
    conversation,
    source &&
      !blind &&
      renderLazyDetails(
        `Source, ${formatCount(source.length)} characters, hidden from the judge`,
        () => renderPlainText(source),
      ),
    !blind &&
      renderLazyDetails("Parameters", () =>
        h("div.mono", renderPlainText(formatJson(visibleParameters))),
      ),
  );
}
