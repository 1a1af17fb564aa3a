// DOM construction helpers. A string child always becomes a text node.

/**
 * Hyperscript: `h("p.note", {id}, ...children)`. The attributes are optional; false and null
 * values are omitted. Wrap an untrusted first child in an array, so that an object in its position
 * cannot be interpreted as attributes.
 * @template {string} Selector
 * @param {Selector} selector
 * @param {(Attributes | Child)[]} children
 * @returns {SelectorElement<Selector>}
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = /** @type {SelectorElement<Selector> & HTMLElement} */ (
    document.createElement(tag)
  );
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, /** @type {Child[]} */ (children));
}

/**
 * @template {Element} Parent
 * @param {Parent} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren();
  appendChild(element, children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child} child
 */
function appendChild(element, child) {
  if (Array.isArray(child)) child.forEach((item) => appendChild(element, item));
  else if (child || child === 0) element.append(child instanceof Node ? child : String(child));
}

/**
 * Like `querySelector`, but throws if nothing matches.
 * @param {ParentNode} parent
 * @param {string} selector
 */
export function requireElement(parent, selector) {
  const element = parent.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`No element matches ${selector}.`);
  return element;
}

/**
 * @param {string} label
 * @param {(event: Event) => unknown} onclick
 */
export const renderButton = (label, onclick, className = "plain") =>
  h(`button.${className}`, { type: "button", onclick }, label);

/**
 * @param {string} text
 * @param {StatusVariant} variant
 */
export const renderBadge = (text, variant = "neutral") => h(`span.badge.${variant}`, text);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const renderField = (label, control) => h("label.field", h("span", label), control);

/**
 * @param {string} label
 * @param {HTMLInputElement} control
 */
export const renderCheckboxField = (label, control) => h("label.checkbox", control, label);

/**
 * @param {Child} text
 * @param {StatusVariant} variant
 */
export const renderNotice = (text, variant = "neutral") =>
  h(`p.notice.${variant}`, { role: variant === "error" ? "alert" : null }, text);

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const renderError = (error) => renderNotice(getErrorMessage(error), "error");

/**
 * @param {string} title
 * @param {Child[]} text
 */
export const renderEmptyState = (title, ...text) => h("div.empty", h("h2", title), h("p", text));

/**
 * Also sets the document title.
 * @param {string} title
 * @param {string} subtitle
 */
export function renderPageHeading(title, subtitle) {
  document.title = `${title} · debate-proxy`;
  return h("header.page", h("div", h("h1", title), h("p.muted", subtitle)), h("div.actions"));
}

/**
 * A `<details>` element that calls `renderBody` when it is first opened.
 * @param {string} summary
 * @param {() => Child} renderBody
 */
export function renderLazyDetails(summary, renderBody) {
  const details = h("details", h("summary", summary));
  const appendBody = () => details.append(h("div.details-body", renderBody()));
  details.addEventListener("toggle", appendBody, { once: true });
  return details;
}

/**
 * @param {string} label
 * @param {string[]} headings
 * @param {HTMLTableSectionElement} body
 */
export function renderTable(label, headings, body) {
  const headerCells = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h("table.list", { "aria-label": label }, h("thead", h("tr", headerCells)), body);
}

/**
 * Creates an event handler that runs `action` and renders its error in `errorContainer`.
 * The handler ignores events while `action` is running.
 * @param {HTMLElement} errorContainer
 * @param {() => Promise<unknown>} action
 * @returns {(event: Event) => Promise<void>}
 */
export function createAsyncHandler(errorContainer, action) {
  let isRunning = false;
  return async (event) => {
    event.preventDefault();
    if (isRunning) return;
    isRunning = true;
    setChildren(errorContainer);
    const submitter = event instanceof SubmitEvent ? event.submitter : null;
    const control = submitter ?? /** @type {HTMLElement} */ (event.currentTarget);
    control.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      setChildren(errorContainer, renderError(error));
    } finally {
      isRunning = false;
      control.ariaBusy = null;
    }
  };
}

/**
 * @param {string} title
 * @param {Child[]} content
 * @returns {HTMLDialogElement}
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
