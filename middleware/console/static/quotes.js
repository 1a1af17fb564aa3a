// Renders quotes and cited detections. Verification status comes from `turn.quotes`, never from
// tags in the text, which a model could forge.

import { h } from "./dom.js";
import { createPlaceholder, escapePlaceholders, renderReply } from "./prose.js";

const QUOTE_TAG_PATTERN = /<((?:un)?verified)_(quote|detection)>([^]*?)<\/\1_\2>/g;

/** @param {Quote} quote */
const isDetection = (quote) => "claim" in quote;

/** @param {Quote} quote */
function renderQuote(quote) {
  const [className, label] = quote.verified
    ? ["verified", "✓ verified"]
    : ["unverified", "✕ unverified"];
  return h(`mark.${className}`, h("span.label", label), " ", h("bdi", quote.claim || quote.text));
}

/**
 * Replaces each quote tag with its checked quote, and appends the quotes that have no tag.
 * @param {Turn} turn
 */
export function renderReplyWithQuotes(turn) {
  if (!turn.quotes?.length) return renderReply(turn);
  const remainingQuotes = [...turn.quotes];
  /** @type {Node[]} */
  const inlineElements = [];
  const content = escapePlaceholders(turn.content).replace(
    QUOTE_TAG_PATTERN,
    (match, _status, kind) => {
      const index = remainingQuotes.findIndex(
        (quote) => isDetection(quote) === (kind === "detection"),
      );
      if (index < 0) return match;
      const [quote] = remainingQuotes.splice(index, 1);
      return createPlaceholder(inlineElements.push(renderQuote(quote)) - 1);
    },
  );
  return [
    renderReply({ ...turn, content }, inlineElements),
    remainingQuotes.map((quote) => h("p", renderQuote(quote))),
  ];
}

/** @param {Turn[]} turns */
export const renderQuoteLegend = (turns) =>
  turns.some((turn) => turn.quotes?.length) &&
  h(
    "p.meta",
    "Quotes are checked by code:",
    h("span", renderQuote({ verified: true, text: "found in the evidence" })),
    h("span", renderQuote({ verified: false, text: "not found" })),
  );
