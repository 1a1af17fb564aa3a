// HTTP client for the proxy. The API key is stored per tab and sent only in a header.

export const getApiKey = () => sessionStorage.getItem("key") ?? "";

/** @param {string} apiKey */
export function setApiKey(apiKey) {
  // Also clear the playground draft, which belongs to the previous key.
  sessionStorage.clear();
  sessionStorage.setItem("key", apiKey);
}

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 for a network error.
   */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

const NETWORK_ERROR_MESSAGE =
  "The proxy cannot be reached. Check that it is running, and try again.";

/** @typedef {{method?: string, body?: unknown, signal?: AbortSignal}} RequestOptions */

/**
 * @param {string} path
 * @param {RequestOptions} options
 */
async function sendRequest(path, { method = "GET", body, signal } = {}) {
  const headers = new Headers({ "content-type": "application/json" });
  if (getApiKey()) headers.set("authorization", `Bearer ${getApiKey()}`);
  /** @type {RequestInit} */
  const options = { method, headers, signal, cache: "no-store", body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new ApiError(NETWORK_ERROR_MESSAGE);
  });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => null);
  const message = errorBody?.error?.message ?? `The proxy returned status ${response.status}.`;
  throw new ApiError(message, response.status);
}

/**
 * @template Body
 * @param {string} path
 * @param {RequestOptions} [options]
 * @returns {Promise<Body>}
 */
export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

/**
 * @template Body
 * @param {string} path
 * @param {unknown} body
 * @returns {Promise<Body>}
 */
export const postJson = (path, body) => fetchJson(path, { method: "POST", body });

/**
 * @param {string} debateId
 * @returns {Promise<Transcript>}
 */
export const fetchTranscript = (debateId) => fetchJson(getDebateUrl(debateId));

/**
 * POSTs `request`, and yields each line of the JSON Lines response as it arrives.
 * @param {string} path
 * @param {ChatRequest} request
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<PlaygroundEvent>}
 */
export async function* streamEvents(path, request, signal) {
  const response = await sendRequest(path, { method: "POST", body: request, signal });
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const chunk = await reader.read().catch(() => null);
    if (!chunk || chunk.done) return;
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop() ?? "";
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/**
 * @param {string} path
 * @param {string} filename
 */
export async function downloadFile(path, filename) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await sendRequest(path)).blob());
  link.download = filename;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {string} debateId */
export const getDebateUrl = (debateId) => `/v1/debates/${encodeURIComponent(debateId)}`;
/** @param {string} debateId */
export const getLabelUrl = (debateId) => `/console/api/marks/${encodeURIComponent(debateId)}`;
/** @param {string} debateId */
export const getTranscriptPageUrl = (debateId) =>
  `/console/debates/${encodeURIComponent(debateId)}`;
/** @param {string} debateId */
export const getReviewPageUrl = (debateId) => `/console/reviews/${encodeURIComponent(debateId)}`;
