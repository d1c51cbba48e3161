// Building and updating elements. Nothing here parses markup, so text stays text.

export const byId = (id) => document.getElementById(id);

/** An HTML element. Strings among its children become text nodes. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

/** Touches only what differs, which spares layout. Null removes an attribute. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
}

/**
 * Leaves equal text alone, so that a selection lasts and a screen reader does not repeat it.
 * Other text goes into the node that is there, since a new one would have to be styled.
 */
export function setText(element, text) {
  if (element.textContent === text) return;
  if (text && element.firstChild) element.firstChild.data = text;
  else element.textContent = text;
}

export function setShown(element, isShown) {
  element.toggleAttribute("hidden", !isShown);
}

/** For an element of the class "why", which has a heading and a sentence. */
export function setExplanation(element, ...texts) {
  texts.forEach((text, at) => setText(element.children[at], text));
}

/** A link to another site, which stays hidden until `setLink` gives it an address. */
export function outsideLink(attributes, ...children) {
  const guards = { target: "_blank", rel: "noopener noreferrer", hidden: "" };
  return html("a", { ...attributes, ...guards }, ...children);
}

/** Shows the link only if the address is http(s), and returns whether it is. */
export function setLink(link, address) {
  const isWeb = /^https?:\/\//i.test(address ?? "");
  setAttributes(link, { href: isWeb ? address : null });
  setShown(link, isWeb);
  return isWeb;
}

/**
 * @typedef {object} Row
 * @property {Element} element
 * @property {(item: any, index: number) => void} [update]
 * @property {boolean} [isReusable] Whether it may take another key when its own has gone.
 */

/** Keeps a parent's children in step with a list, with one persistent element for each key. */
export class KeyedList {
  #parent;
  #create;
  #keyOf;
  #rows = new Map();

  /**
   * @param {Element} parent
   * @param {(item: any) => Row} create
   * @param {(item: any, index: number) => unknown} keyOf By default, an item's index.
   */
  constructor(parent, create, keyOf = (_, index) => index) {
    this.#parent = parent;
    this.#create = create;
    this.#keyOf = keyOf;
  }

  show(items) {
    const focused = this.#parent.contains(document.activeElement) ? document.activeElement : null;
    const wanted = new Map(items.map((item, index) => [this.#keyOf(item, index), item]));
    const spares = [...this.#rows].flatMap(([key, row]) => (wanted.has(key) ? [] : row));
    const rows = new Map();
    for (const [key, item] of wanted) {
      const row =
        this.#rows.get(key) ?? (spares[0]?.isReusable ? spares.shift() : this.#create(item));
      row.update?.(item, rows.size);
      rows.set(key, row);
    }
    for (const { element } of spares) element.remove();
    this.#rows = rows;

    let next = this.#parent.firstElementChild;
    for (const { element } of rows.values()) {
      if (element === next) next = next.nextElementSibling;
      else this.#parent.insertBefore(element, next);
    }
    // Moving or removing an element takes its focus away.
    if (focused && focused !== document.activeElement) {
      (focused.isConnected ? focused : this.#parent).focus({ preventScroll: true });
    }
  }
}
