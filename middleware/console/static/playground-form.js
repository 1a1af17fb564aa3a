// The playground form, and its conversion to a Chat Completions request.

import { fetchJson } from "./api.js";
import { h, renderCheckboxField, renderField, requireElement, setChildren } from "./dom.js";
import { formatPlural } from "./format.js";

// Longer values are left out of the draft, to stay within the sessionStorage quota.
const MAX_DRAFT_VALUE_LENGTH = 200_000;

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 */
const renderNumberInput = (name, attributes) =>
  h("input", { name, type: "number", min: 1, ...attributes });
/** @param {string} name */
const renderCheckbox = (name) => h("input", { name, type: "checkbox" });
/**
 * @param {string} name
 * @param {number} rows
 * @param {string} [placeholder]
 * @param {Attributes} [attributes]
 */
const renderTextarea = (name, rows, placeholder, attributes) =>
  h("textarea", { name, rows, placeholder, dir: "auto", ...attributes });

/**
 * @param {Endpoint[]} endpoints
 * @param {Child[]} buttons
 */
export function createPlaygroundForm(endpoints, ...buttons) {
  const options = endpoints.map(({ name }) => h("option", { value: name }, name));
  const form = h(
    "form.card.stack",
    renderField(
      "Question",
      renderTextarea("question", 2, "Ask what your app would ask", { required: true }),
    ),
    h(
      "div.columns",
      renderField(
        "Positions to defend",
        renderTextarea("positions", 3, "Two answers, one on each line (optional)"),
      ),
      renderField("Source", renderTextarea("source", 3, "Only debaters see this text")),
    ),
    h(
      "div.controls",
      renderField("Endpoint", h("select", { name: "endpoint" }, options)),
      renderField("Model", h("input", { name: "model", list: "models", required: true })),
      renderField("Agents", renderNumberInput("agents", { required: true })),
      renderField("Rounds", renderNumberInput("rounds", { required: true })),
      renderCheckboxField("Judge", renderCheckbox("judge")),
      renderCheckboxField("Compare with a single call", renderCheckbox("compare")),
      h("div.actions.align-end", buttons),
    ),
    h(
      "details",
      h("summary", "More options", h("span.endpoint-summary")),
      h(
        "div.details-body.controls",
        renderField("System prompt", renderTextarea("system", 1)),
        renderField("Max tokens", renderNumberInput("max_tokens")),
        renderField("Image", h("input", { name: "image", type: "file", accept: "image/*" })),
      ),
    ),
    h("datalist", { id: "models" }),
  );
  const getSelectedEndpoint = () =>
    endpoints.find(({ name }) => name === form.endpoint.value) ?? endpoints[0];
  /** @type {Record<string, string | boolean>} */
  const draft = JSON.parse(sessionStorage.getItem("draft") ?? "{}");
  if (endpoints.some(({ name }) => name === draft.endpoint)) form.endpoint.value = draft.endpoint;
  applyEndpoint(form, getSelectedEndpoint());
  restoreDraft(form, draft);

  form.endpoint.addEventListener("change", () => applyEndpoint(form, getSelectedEndpoint()));
  form.addEventListener("change", () => saveDraft(form));
  form.addEventListener("submit", () => saveDraft(form));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  return { form, getSelectedEndpoint };
}

/**
 * @param {HTMLInputElement} control
 * @param {boolean} isAvailable
 */
function setControlAvailable(control, isAvailable) {
  control.disabled = !isAvailable;
  control.closest("label")?.toggleAttribute("hidden", !isAvailable);
}

/**
 * Shows the controls that `endpoint` supports, with its defaults.
 * @param {HTMLFormElement} form
 * @param {Endpoint} endpoint
 */
function applyEndpoint(form, endpoint) {
  for (const name of ["agents", "rounds", "judge", "positions", "source"]) {
    setControlAvailable(form[name], endpoint.overridable.includes(name));
  }
  setControlAvailable(form.model, endpoint.needs_model);
  setControlAvailable(form.compare, endpoint.single_call);
  Object.assign(form.agents, { value: endpoint.agents, max: endpoint.max_agents });
  Object.assign(form.rounds, { value: endpoint.rounds, max: endpoint.max_rounds });
  form.judge.checked = endpoint.judge;
  // A request may add a judge, but never remove one.
  form.judge.disabled ||= endpoint.judge;
  requireElement(form, ".endpoint-summary").textContent = describeEndpoint(endpoint);
  if (endpoint.needs_model) loadModelSuggestions(form, endpoint);
}

/** @param {Endpoint} endpoint */
const describeEndpoint = (endpoint) =>
  [
    endpoint.protocol,
    endpoint.models.length > 2
      ? formatPlural(endpoint.models.length, "model")
      : endpoint.models.join(", "),
    endpoint.stops_on_agreement && "stops on agreement",
    endpoint.human_judge && "a person judges",
    !endpoint.transcripts && "no transcripts, so only the reply is shown",
    endpoint.shadow && "in shadow mode, so it answers directly",
  ]
    .filter(Boolean)
    .join(" · ");

/**
 * @param {HTMLFormElement} form
 * @param {Endpoint} endpoint
 */
async function loadModelSuggestions(form, { name }) {
  /** @type {Promise<{data: {id: string, owned_by: string}[]}>} */
  const responsePromise = fetchJson(`/e/${encodeURIComponent(name)}/v1/models`);
  // Ignore errors: the input accepts any model name without suggestions.
  const response = await responsePromise.catch(() => null);
  const models = response?.data.filter((model) => model.owned_by !== "debate-proxy") ?? [];
  setChildren(
    requireElement(form, "datalist"),
    models.map(({ id }) => h("option", { value: id })),
  );
  if (models.length === 1) form.model.value ||= models[0].id;
}

/** @param {HTMLFormElement} form */
function getDraftControls(form) {
  const controls = /** @type {HTMLInputElement[]} */ ([...form.elements]);
  return controls.filter(({ name, type, disabled }) => name && type !== "file" && !disabled);
}

/** @param {HTMLInputElement} control */
const getValueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

/** @param {HTMLFormElement} form */
function saveDraft(form) {
  const entries = getDraftControls(form)
    .filter((control) => control.value.length < MAX_DRAFT_VALUE_LENGTH)
    .map((control) => [control.name, control[getValueProperty(control)]]);
  sessionStorage.setItem("draft", JSON.stringify(Object.fromEntries(entries)));
}

/**
 * @param {HTMLFormElement} form
 * @param {Record<string, string | boolean>} draft
 */
function restoreDraft(form, draft) {
  for (const control of getDraftControls(form)) {
    if (control.name in draft && control !== form.endpoint) {
      Object.assign(control, { [getValueProperty(control)]: draft[control.name] });
    }
  }
}

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
const readDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

/**
 * @param {HTMLFormElement} form
 * @param {Endpoint} endpoint
 * @returns {Promise<ChatRequest>}
 */
export async function buildChatRequest(form, endpoint) {
  // FormData omits disabled controls.
  const { image, ...textEntries } = Object.fromEntries(new FormData(form));
  const values = /** @type {Record<string, string | undefined>} */ (textEntries);
  /** @type {DebateOverrides} */
  const overrides = {};
  for (const name of /** @type {const} */ (["agents", "rounds"])) {
    if (values[name] && Number(values[name]) !== endpoint[name])
      overrides[name] = Number(values[name]);
  }
  if (values.judge) overrides.judge = true;
  if (values.source?.trim()) overrides.source = values.source;
  const positions = values.positions
    ?.split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  if (positions?.length) overrides.positions = positions;

  const imagePart = image instanceof File &&
    image.size > 0 && { type: "image_url", image_url: { url: await readDataUrl(image) } };
  const content = imagePart
    ? [{ type: "text", text: values.question }, imagePart]
    : values.question;
  const systemMessages = values.system?.trim() ? [{ role: "system", content: values.system }] : [];
  return {
    model: values.model?.trim() ?? endpoint.name,
    messages: [...systemMessages, { role: "user", content }],
    ...(values.max_tokens && { max_tokens: Number(values.max_tokens) }),
    ...(Object.keys(overrides).length && { debate: overrides }),
  };
}
