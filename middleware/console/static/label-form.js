// The button and dialog that edit a debate's label (its correct answer).

import { fetchJson, getLabelUrl } from "./api.js";
import { createAsyncHandler, h, openDialog, renderButton, renderField } from "./dom.js";
import { truncateText } from "./format.js";

const MAX_SUGGESTIONS = 8;

/** @typedef {{debateId: string, question: string, answer?: string | null}} LabelTarget */

/** @param {ToolCall} toolCall */
const formatToolCallLabel = ({ function: functionCall }) =>
  functionCall &&
  `{"name": ${JSON.stringify(functionCall.name)}, "arguments": ${functionCall.arguments || "{}"}}`;

/** @param {Reply} reply */
function formatReplyLabel({ answer, tool_calls: toolCalls = [] }) {
  const labels = toolCalls.map(formatToolCallLabel);
  return labels.length > 1 ? `[${labels.join(", ")}]` : (labels[0] ?? answer);
}

/**
 * Returns the distinct answers in a debate, starting with the verdict's.
 * @param {Transcript} debate
 */
export function getLabelSuggestions({ verdict, turns, request, docket: reviewRequest }) {
  const positions = verdict.positions ?? reviewRequest?.positions ?? request?.debate?.positions;
  const answers = positions ?? [verdict, ...turns].map(formatReplyLabel);
  return [...new Set(answers.filter(Boolean).map(String))].slice(0, MAX_SUGGESTIONS);
}

/**
 * @param {LabelTarget} target
 * @param {string[]} suggestions
 * @param {(answer: string | null) => unknown} onChange Receives null if the label was deleted.
 */
export function openLabelDialog({ debateId, question, answer }, suggestions, onChange) {
  const input = h("textarea", { rows: 2, required: true, dir: "auto", autofocus: true }, answer);
  const errorContainer = h("div");
  const createRequestHandler = (/** @type {"PUT" | "DELETE"} */ method) =>
    createAsyncHandler(errorContainer, async () => {
      /** @type {Partial<LabelRow>} */
      const label = await fetchJson(getLabelUrl(debateId), {
        method,
        body: { answer: input.value },
      });
      dialog.close();
      onChange(label.answer ?? null);
    });
  const suggestionButtons = suggestions.map((suggestion) =>
    renderButton(truncateText(suggestion, 60), () => (input.value = suggestion)),
  );
  const form = h(
    "form.stack",
    { onsubmit: createRequestHandler("PUT") },
    h("p", { dir: "auto" }, truncateText(question, 300)),
    suggestions.length > 0 &&
      h("div.actions", h("span.muted", "From the debate"), suggestionButtons),
    renderField("Right answer", input),
    h("p.muted.small", "The question and this answer are kept until you remove the mark."),
    errorContainer,
    h(
      "div.actions",
      h("button.primary", "Save"),
      renderButton("Cancel", () => dialog.close()),
      answer && renderButton("Remove mark", createRequestHandler("DELETE"), "danger"),
    ),
  );
  const dialog = openDialog("Mark the right answer", form);
}

/**
 * Renders a button that shows the current label and opens the label dialog.
 * @param {LabelTarget} target
 * @param {() => string[] | Promise<string[]>} loadSuggestions
 */
export function renderLabelButton(target, loadSuggestions, unlabeledText = "Mark") {
  let { answer } = target;
  const button = renderButton("", async () => {
    const suggestions = await loadSuggestions();
    if (document.querySelector("dialog")) return;
    openLabelDialog({ ...target, answer }, suggestions, setAnswer);
  });
  /** @param {LabelTarget["answer"]} newAnswer */
  function setAnswer(newAnswer) {
    answer = newAnswer;
    button.textContent = answer ? `✓ ${truncateText(answer, 24)}` : unlabeledText;
    button.ariaLabel = answer ? `Marked ${truncateText(answer, 80)}. Change` : null;
    button.className = answer ? "labeled" : "plain";
  }
  setAnswer(answer);
  return button;
}
