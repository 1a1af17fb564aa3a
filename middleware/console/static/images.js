// Renders a request's images, with the detector's bounding boxes and the cited regions.

import { h, renderCheckboxField } from "./dom.js";
import { formatPercent, formatPlural, truncateText } from "./format.js";

/** @typedef {Quote & {claim: string, box: BoundingBox}} CitedRegion */

/** @param {ChatRequest | null | undefined} request */
const getImageUrls = (request) =>
  (request?.messages ?? [])
    .flatMap(({ content }) => (Array.isArray(content) ? content : []))
    .filter((part) => part.type === "image_url")
    .map(({ image_url: image }) => String(typeof image === "string" ? image : image?.url));

/**
 * @param {string} className
 * @param {BoundingBox} box
 * @param {string} label
 */
function renderBox(className, [left, top, right, bottom], label) {
  const toCssPercent = (/** @type {number} */ fraction) => `${fraction * 100}%`;
  const style = {
    left: toCssPercent(left),
    top: toCssPercent(top),
    width: toCssPercent(right - left),
    height: toCssPercent(bottom - top),
  };
  return h(`div.box.${className}`, { style, title: label }, h("span", label));
}

/**
 * @param {HTMLElement} layer
 * @param {string} noun
 */
function renderLayerToggle(layer, noun) {
  const checkbox = h("input", { type: "checkbox", checked: true });
  checkbox.addEventListener("change", () => (layer.hidden = !checkbox.checked));
  return renderCheckboxField(formatPlural(layer.children.length, noun), checkbox);
}

/**
 * @param {string | undefined} url
 * @param {ImageDetections | undefined} imageDetections
 * @param {CitedRegion[]} citedRegions
 */
function renderFigure(url, imageDetections, citedRegions) {
  const aspectRatio = imageDetections && `${imageDetections.width} / ${imageDetections.height}`;
  // Load data URLs only: fetching a remote image would expose the viewer's IP address to its host.
  const image = url?.startsWith("data:image/")
    ? h("img", { src: url, alt: "An image in the request" })
    : h(
        "div.image-placeholder",
        { style: aspectRatio ? { aspectRatio } : {} },
        url ? `Not loaded: ${truncateText(url, 200)}` : "The image was not stored.",
      );
  if (!imageDetections) return h("figure.image", h("div.frame", image));
  const detectionLayer = h(
    "div",
    imageDetections.detections.map(({ box, label, score }) =>
      renderBox("detected", box, `${label} ${formatPercent(score)}`),
    ),
  );
  const citationLayer = h(
    "div",
    citedRegions.map(({ verified, box, claim }) =>
      renderBox(verified ? "cited" : "refuted", box, claim),
    ),
  );
  const toggles = [
    renderLayerToggle(detectionLayer, "detection"),
    citedRegions.length > 0 && renderLayerToggle(citationLayer, "cited region"),
  ];
  return h(
    "figure.image",
    h("div.frame", image, detectionLayer, citationLayer),
    h("figcaption.controls", toggles),
  );
}

/**
 * @param {Quote} quote
 * @returns {quote is CitedRegion}
 */
const isCitedRegion = (quote) => Boolean(quote.claim && quote.box);

/** @param {CitedRegion} region */
const coversFullImage = ({ box }) => box.join() === "0,0,1,1";

/** @param {DebateHistory} debate */
export function renderImageSection({ request, turns, verdict, docket: reviewRequest }) {
  const urls = getImageUrls(request);
  const detectionsByImage = (verdict?.scene ?? reviewRequest?.scene)?.images ?? [];
  const citations = turns.flatMap((turn) => turn.quotes ?? []).filter(isCitedRegion);
  const regionsByClaim = new Map(citations.map((region) => [region.claim, region]));
  const regions = [...regionsByClaim.values()].filter((region) => !coversFullImage(region));
  const imageCount = Math.max(urls.length, detectionsByImage.length);
  const figures = Array.from({ length: imageCount }, (_, index) =>
    renderFigure(
      urls[index],
      detectionsByImage[index],
      regions.filter((region) => region.image === index),
    ),
  );
  const title = detectionsByImage.length ? "What the detector found" : "Images";
  return figures.length > 0 && h("section", h("h2", title), h("div.images", figures));
}
