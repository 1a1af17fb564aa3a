// Fetches parsed Markdown, in batches, for elements near the viewport.

import { postJson } from "./api.js";

// The per-request limits in markdown.py.
export const MAX_CHARACTERS = 40_000;
const MAX_TEXTS = 100;

/** @typedef {{text: string, onParsed: (tree: MarkdownNode[]) => unknown}} ParseTask */

/** @type {Map<string, MarkdownNode[]>} */
const treeCache = new Map();
/** @type {ParseTask[]} */
const queue = [];
let isDraining = false;

/** @param {string} text */
export const getCachedTree = (text) => treeCache.get(text);

/** @type {WeakMap<Element, ParseTask>} */
const tasksByElement = new WeakMap();
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      const task = tasksByElement.get(target);
      if (task) queue.push(task);
    }
    drainQueue();
  },
  { rootMargin: "800px" },
);

/**
 * Parses `text` once `element` is near the viewport, and passes the tree to `onParsed`.
 * @param {Element} element
 * @param {string} text
 * @param {ParseTask["onParsed"]} onParsed
 */
export function parseWhenVisible(element, text, onParsed) {
  tasksByElement.set(element, { text, onParsed });
  observer.observe(element);
}

function dequeueBatch() {
  let characterCount = 0;
  const overflowIndex = queue.findIndex(
    ({ text }, index) => (characterCount += text.length) > MAX_CHARACTERS || index === MAX_TEXTS,
  );
  return queue.splice(0, overflowIndex < 0 ? queue.length : overflowIndex);
}

async function drainQueue() {
  if (isDraining) return;
  isDraining = true;
  while (queue.length) {
    const batch = dequeueBatch();
    const texts = batch.map(({ text }) => text.toWellFormed());
    /** @type {Promise<{data: MarkdownNode[][]}>} */
    const responsePromise = postJson("/console/api/markdown", { texts });
    // If the request fails, the texts remain unformatted.
    const response = await responsePromise.catch(() => null);
    response?.data.forEach((tree, index) => {
      treeCache.set(batch[index].text, tree);
      batch[index].onParsed(tree);
    });
  }
  isDraining = false;
}
