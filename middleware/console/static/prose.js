// Renders model and user text: Markdown, code blocks and tool calls.

import { h, renderButton, setChildren } from "./dom.js";
import { formatCount, formatJson } from "./format.js";
import { MAX_CHARACTERS, getCachedTree, parseWhenVisible } from "./markdown.js";

const PREVIEW_CHARACTERS = 1400;
const BLOCK_CHARACTERS = 10_000;

const ALLOWED_TAGS = new Set(
  "p ul ol li blockquote em strong s code br hr table thead tbody tr th td".split(" "),
);

// A placeholder is an index into `inlineElements` (such as checked quotes), delimited by
// private-use characters so that it survives Markdown parsing.
const PLACEHOLDER_PATTERN = /\uE000(\d+)\uE001/;
/** @param {number} index */
export const createPlaceholder = (index) => `\uE000${index}\uE001`;
/** @param {string} text */
export const escapePlaceholders = (text) => text.replace(/[\uE000\uE001]/g, "\uFFFD");

/**
 * @param {string} text
 * @param {Node[]} inlineElements
 */
const replacePlaceholders = (text, inlineElements) =>
  text
    .split(PLACEHOLDER_PATTERN)
    .map((part, index) => (index % 2 ? inlineElements[Number(part)]?.cloneNode(true) : part));

/**
 * @param {MarkdownNode} node
 * @param {Node[]} inlineElements
 * @returns {Child}
 */
function renderMarkdownNode(node, inlineElements) {
  if (typeof node === "string") return replacePlaceholders(node, inlineElements);
  const children = node.children.map((child) => renderMarkdownNode(child, inlineElements));
  if (node.tag === "pre") return renderCodeBlock(children, node.language);
  if (node.tag === "a") {
    const attributes = { href: node.href, title: node.href, rel: "noopener noreferrer nofollow" };
    return h("a", { ...attributes, target: "_blank" }, children);
  }
  // Render headings as paragraphs, to keep them out of the document outline.
  if (/^h\d$/.test(node.tag)) return h("p.heading", children);
  return h(ALLOWED_TAGS.has(node.tag) ? node.tag : "span", { start: node.start }, children);
}

/**
 * @param {Child} text
 * @param {Child} caption
 */
export const renderCodeBlock = (text, caption) =>
  h("figure.code", caption && h("figcaption", caption), h("pre", h("code", text)));

/**
 * Splits `text` into blocks, so that the browser can skip layout for those off screen.
 * @param {string} text
 * @param {Node[]} inlineElements
 */
function renderVerbatim(text, inlineElements) {
  const selector = text.length > MAX_CHARACTERS ? "div.verbatim.block" : "div.verbatim";
  const blocks = [];
  for (let start = 0; start < text.length;) {
    const lineEnd = text.indexOf("\n", start + BLOCK_CHARACTERS);
    const end = lineEnd < 0 ? text.length : lineEnd + 1;
    blocks.push(h(selector, replacePlaceholders(text.slice(start, end), inlineElements)));
    start = end;
  }
  return blocks;
}

/**
 * Renders `text` verbatim, and replaces it once it has been parsed.
 * @param {string} text
 * @param {Node[]} inlineElements
 */
function renderLazyMarkdown(text, inlineElements) {
  const element = h("div.prose", { dir: "auto" });
  const renderTree = (/** @type {MarkdownNode[]} */ tree) =>
    setChildren(
      element,
      tree.map((node) => renderMarkdownNode(node, inlineElements)),
    );
  const cachedTree = getCachedTree(text);
  if (cachedTree) return renderTree(cachedTree);
  const isTooLong = text.length > MAX_CHARACTERS;
  if (!isTooLong) parseWhenVisible(element, text, renderTree);
  const lengthNote = isTooLong && h("p.note", "Too long to format, so shown as written.");
  return setChildren(element, lengthNote, renderVerbatim(text, inlineElements));
}

/**
 * Truncates a long `text`, with a button that expands it.
 * @param {string} text
 * @param {(text: string) => HTMLElement} renderText
 */
function renderExpandable(text, renderText) {
  if (text.length <= 1.5 * PREVIEW_CHARACTERS) return renderText(text);
  const preview = `${text.slice(0, PREVIEW_CHARACTERS).replace(/\uE000\d*$/, "")}…`;
  const container = h("div", renderText(preview));
  const expandLabel = `Show all ${formatCount(text.length)} characters`;
  let isExpanded = false;
  function toggleExpanded() {
    isExpanded = !isExpanded;
    setChildren(container, renderText(isExpanded ? text : preview));
    container.className = isExpanded ? "scroll-y" : "";
    container.tabIndex = isExpanded ? 0 : -1;
    toggleButton.textContent = isExpanded ? "Show less" : expandLabel;
  }
  const toggleButton = renderButton(expandLabel, toggleExpanded, "link");
  return h("div", container, toggleButton);
}

/**
 * @param {string} text
 * @param {Node[]} [inlineElements]
 */
export const renderMarkdown = (text, inlineElements) =>
  renderExpandable(inlineElements ? text : escapePlaceholders(text), (part) =>
    renderLazyMarkdown(part, inlineElements ?? []),
  );

/**
 * For user input, which is usually not Markdown.
 * @param {string} text
 */
export const renderPlainText = (text) =>
  renderExpandable(escapePlaceholders(text), (part) =>
    h("div.prose", { dir: "auto" }, renderVerbatim(part, [])),
  );

/** @param {ToolCall} toolCall */
export function renderToolCall(toolCall) {
  const functionCall = toolCall.function ?? toolCall.custom;
  const caption = ["Tool call ", h("strong", [functionCall?.name])];
  const input = functionCall?.input ?? (functionCall?.arguments || "{}");
  return renderExpandable(formatJson(input), (part) => renderCodeBlock(part, caption));
}

/**
 * Renders the text and then the tool calls.
 * @param {Reply} reply
 * @param {Node[]} [inlineElements]
 */
export const renderReply = ({ content, tool_calls: toolCalls = [] }, inlineElements) => [
  content
    ? renderMarkdown(content, inlineElements)
    : !toolCalls.length && h("p.muted", "An empty reply."),
  toolCalls.map(renderToolCall),
];
