// A job's table, which the reader can sort by any column.

import { extent } from "../charts/scales.js";
import { html, setAttributes, setText } from "../dom.js";
import {
  count,
  counted,
  dateAndClock,
  dateAndMinute,
  instant,
  plain,
  withDecimals,
} from "../format.js";
import { Table } from "../table.js";

const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$/;
const LABEL_COLUMN = /(^|[_ ])(id|key|year)$/i;
const WIDEST_COLUMN = 40;

const collator = new Intl.Collator("en", { numeric: true });

export class SortableTable {
  element = html("div", {}, html("p", { class: "empty" }, "No rows yet."));
  #title;
  #note;
  #answer;
  #shape = null;
  #table;
  #formats = [];
  #widths = [];
  /** Null for the job's own order. */
  #sorting = null;

  constructor(title, note) {
    this.#title = title;
    this.#note = note;
  }

  /** @param {{columns: string[], rows: any[][], total: number}} answer */
  show(answer) {
    this.#answer = answer;
    const { columns, rows, total } = answer;
    const cells = columns.map((_, at) => rows.map((row) => row[at]));
    // A first column of integers names its rows, as ids do: 12345 is not 12,345.
    const areAmounts = cells.map(
      (values, at) =>
        values.some((value) => typeof value === "number") &&
        !LABEL_COLUMN.test(columns[at]) &&
        !(at === 0 && columns.length > 1 && values.every(Number.isInteger)),
    );
    this.#formats = cells.map((values, at) =>
      (areAmounts[at] ? amountFormat : labelFormat)(values),
    );
    const shape = JSON.stringify([columns, areAmounts]);
    if (shape !== this.#shape) this.#build(columns, areAmounts);
    this.#shape = shape;
    this.#widen(cells);

    const { column, sign } = this.#sorting ?? {};
    this.#table.headings.forEach((heading, at) => {
      const order = sign > 0 ? "ascending" : "descending";
      setAttributes(heading, { "aria-sort": columns[at] === column ? order : null });
    });
    const at = columns.indexOf(column);
    this.#table.show(at < 0 ? rows : rows.toSorted((a, b) => compare(a[at], b[at], sign)));
    const part = total > rows.length ? `${count(rows.length)} of ` : "";
    setText(
      this.#note,
      part + counted(total, "row") + (part && at >= 0 ? ", sorted among these" : ""),
    );
  }

  #build(names, areAmounts) {
    const buttons = () => [...this.element.querySelectorAll("button")];
    const focused = buttons().indexOf(document.activeElement);
    const columns = names.map((name, at) => {
      const heading = html("button", { type: "button", title: name }, html("bdi", {}, name));
      heading.onclick = () => this.#sortBy(name, areAmounts[at] ? -1 : 1);
      const text = (row) => this.#formats[at](row[at]);
      return { heading, text, kind: areAmounts[at] ? "number" : "prose" };
    });
    this.#table = new Table(this.#title, columns, "No rows yet.");
    this.#widths = names.map((name) => Math.min(name.length + 1, WIDEST_COLUMN));
    this.#table.show(this.#answer.rows);
    this.element.replaceChildren(this.#table.element);
    buttons()[focused]?.focus();
  }

  /** Columns grow to fit their values but never shrink, so they soon stop moving. */
  #widen(cells) {
    this.#widths = cells.map((values, at) => {
      const longest = extent(values.map((value) => this.#formats[at](value).length))[1];
      return Math.max(this.#widths[at], Math.min(longest, WIDEST_COLUMN));
    });
    this.#table.setWidths(this.#widths);
  }

  /** One way, then the other, then back to the job's order. */
  #sortBy(column, firstSign) {
    if (this.#sorting?.column !== column) this.#sorting = { column, sign: firstSign };
    else this.#sorting = this.#sorting.sign === firstSign ? { column, sign: -firstSign } : null;
    this.show(this.#answer);
  }
}

/** Missing values come last either way. */
function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  if (typeof a === "number" && typeof b === "number") return sign * (a - b);
  return sign * collator.compare(plain(a), plain(b));
}

function labelFormat(values) {
  const timeOf = (value) =>
    typeof value === "string" && ISO_TIME.test(value) ? instant(value) : NaN;
  const format = values.some((value) => timeOf(value) % 60_000) ? dateAndClock : dateAndMinute;
  return (value) => (Number.isNaN(timeOf(value)) ? plain(value) : format(timeOf(value)));
}

/** The same decimals for a whole column, so that they line up: three figures of its median. */
function amountFormat(values) {
  const sizes = values.filter((value) => typeof value === "number" && value).map(Math.abs);
  const median = sizes.sort((a, b) => a - b)[sizes.length >> 1];
  const wanted = sizes.every(Number.isInteger)
    ? 0
    : Math.max(2, 2 - Math.floor(Math.log10(median)));
  const decimals = Math.min(wanted, withDecimals.length - 1);
  return (value) => {
    if (typeof value !== "number") return plain(value);
    const wouldVanish = value !== 0 && Math.abs(value) < 0.5 / 10 ** decimals;
    return wouldVanish ? value.toExponential(1) : withDecimals[decimals](value);
  };
}
