// A table whose cells are updated in place.

import { KeyedList, html, setAttributes, setShown, setText } from "./dom.js";

const PADDING_CHARACTERS = 3;

/**
 * @typedef {object} Column
 * @property {string | Node} heading
 * @property {string} [hint] What it means.
 * @property {"number" | "prose"} [kind]
 * @property {(row: any) => string} [text]
 * @property {(row: any) => boolean} [isAlarming]
 * @property {(cell: Element) => (row: any) => void} [drawer] In place of `text`.
 */

export class Table {
  #rows;
  #table;
  #empty;

  /** @param {Column[]} columns */
  constructor(label, columns, whenEmpty) {
    this.headings = columns.map(({ heading, hint = null, kind = null }) =>
      html("th", { scope: "col", title: hint, class: kind }, heading),
    );
    const body = html("tbody");
    const head = html("thead", {}, html("tr", {}, ...this.headings));
    this.#table = html("table", { "aria-label": label, hidden: "" }, head, body);
    this.#table.style.setProperty("--columns", columns.length);
    this.#empty = html("p", { class: "empty" }, whenEmpty);
    this.#rows = new KeyedList(body, () => createRow(columns));
    // It may scroll, which a keyboard can do only if it takes the focus.
    const frame = { class: "table-frame", tabindex: 0, role: "group", "aria-label": label };
    this.element = html("div", frame, this.#table, this.#empty);
  }

  /** Shares the table's width among its columns, which hold this many characters. */
  setWidths(characters) {
    const shares = characters.map((length) => length + PADDING_CHARACTERS);
    const total = shares.reduce((sum, share) => sum + share, 0);
    this.headings.forEach(
      (heading, at) => (heading.style.width = `${(100 * shares[at]) / total}%`),
    );
    this.#table.style.setProperty("--characters", total);
  }

  show(rows) {
    this.#rows.show(rows);
    setShown(this.#table, rows.length > 0);
    setShown(this.#empty, rows.length === 0);
  }
}

function createRow(columns) {
  const element = html("tr");
  const drawers = columns.map((column) => {
    const cell = element.appendChild(html("td", { class: column.kind ?? null }));
    return column.drawer?.(cell) ?? textDrawer(cell, column);
  });
  return { element, update: (row) => drawers.forEach((draw) => draw(row)) };
}

function textDrawer(cell, { text, isAlarming }) {
  const content = cell.appendChild(html("bdi"));
  return (row) => {
    setText(content, text(row));
    if (isAlarming) setAttributes(content, { class: isAlarming(row) ? "alarming" : null });
  };
}
