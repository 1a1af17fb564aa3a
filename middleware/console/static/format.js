// Display formatting for numbers, times and strings.

import { h } from "./dom.js";

/** @param {number} count */
export const formatCount = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const formatPlural = (count, noun) =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} ratio */
export const formatPercent = (ratio) => `${Math.round(ratio * 100)}%`;

/**
 * Capped, so that rounding never shows certainty.
 * @param {number} confidence
 */
export const formatConfidence = (confidence) => formatPercent(Math.min(confidence, 0.99));

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {number} cost */
export const formatDollars = (cost) =>
  `$${cost < 0.1 && cost ? cost.toPrecision(2) : cost.toFixed(2)}`;

/**
 * @param {string} text
 * @param {number} maxLength
 */
export const truncateText = (text, maxLength) =>
  text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;

/** @param {string} name */
export const toSentenceCase = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {number} index */
export const toLetter = (index) => String.fromCharCode(65 + index);

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const TIME_UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];
const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });

/** @param {number} offsetSeconds */
function formatRelativeTime(offsetSeconds) {
  for (const [unit, unitSeconds] of TIME_UNITS) {
    if (Math.abs(offsetSeconds) >= unitSeconds) {
      return relativeTimeFormat.format(Math.round(offsetSeconds / unitSeconds), unit);
    }
  }
  return offsetSeconds > 5 ? "within a minute" : "just now";
}

/**
 * Renders a Unix time as "5 min. ago" or "in 2 hr.".
 * @param {number} timestamp
 */
export function renderRelativeTime(timestamp) {
  const date = new Date(timestamp * 1000);
  const text = formatRelativeTime(timestamp - Date.now() / 1000);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}

/**
 * Joins the truthy `parts` with a middle dot.
 * @param {Child[]} parts
 */
export const joinWithDots = (...parts) =>
  parts.filter(Boolean).flatMap((part, index) => (index ? [" · ", part] : [part]));

/**
 * Indents an object or a JSON string. Invalid JSON is returned unchanged.
 * @param {object | string} value
 */
export function formatJson(value) {
  try {
    return JSON.stringify(typeof value === "string" ? parseJsonLosslessly(value) : value, null, 2);
  } catch {
    return String(value);
  }
}

/**
 * Preserves the source text of numbers, so that a long id is not rounded to a double.
 * @param {string} text
 */
const parseJsonLosslessly = (text) =>
  JSON.parse(text, (_key, value, context) =>
    typeof value === "number" ? JSON.rawJSON(context.source ?? String(value)) : value,
  );
