// Reads out a chart's values at the pointer, or where the arrow keys have moved to.

import { KeyedList, html, setAttributes, setShown, setText, svg } from "../dom.js";
import { dateAndClock, number, plain } from "../format.js";
import { createKey, seriesStyle } from "./series.js";

export class Cursor {
  #plot;
  #chart = null;
  #xs = [];
  /** An x value rather than a pixel, so that it stays on its point as the chart moves. */
  #x = null;
  #rule = svg("path", { class: "rule" });
  #layer = svg("g", { hidden: "" });
  #heading = html("p");
  #readout = html("div", { class: "readout", hidden: "" });
  #dots;
  #keys;

  constructor(plot, label) {
    this.#plot = plot;
    const [dots, keys] = [svg("g"), html("ul")];
    this.#layer.append(this.#rule, dots);
    this.#readout.append(this.#heading, keys);
    this.#dots = new KeyedList(dots, createDot);
    this.#keys = new KeyedList(keys, createKey);
    plot.querySelector("svg").append(this.#layer);
    plot.append(this.#readout);

    // As a slider, it gets the arrow keys from a screen reader, which then says the values.
    setAttributes(plot, { tabindex: 0, role: "slider", "aria-label": label, "aria-valuenow": 0 });
    plot.onpointermove = plot.onpointerdown = (event) => {
      const pixel = event.clientX - plot.getBoundingClientRect().left;
      this.#moveTo(this.#nearest((x) => this.#chart.xAt(x) - pixel));
    };
    plot.onpointerleave = ({ pointerType }) => pointerType === "touch" || this.#moveTo(null);
    plot.onfocus = () => this.#moveTo(this.#x ?? this.#xs.at(-1));
    plot.onblur = () => this.#moveTo(null);
    plot.onkeydown = (event) => this.#onKey(event);
  }

  /** Takes the chart as it was just drawn, or null if it is empty. */
  follow(chart) {
    this.#chart = chart;
    const xs = chart?.series.flatMap(({ points }) => points.map(([x]) => x));
    this.#xs = [...new Set(xs)].sort((a, b) => a - b);
    this.#moveTo(this.#x === null ? null : this.#nearest((x) => x - this.#x));
  }

  #nearest(distance) {
    const closer = (best, x) => (Math.abs(distance(x)) < Math.abs(distance(best)) ? x : best);
    return this.#xs.reduce(closer, this.#xs[0]);
  }

  #onKey(event) {
    const last = this.#xs.length - 1;
    const at = this.#x === null ? last : this.#xs.indexOf(this.#x);
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -at, End: last };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#moveTo(this.#xs[Math.max(0, Math.min(at + moves[event.key], last))]);
  }

  #moveTo(x = null) {
    this.#x = x;
    setShown(this.#layer, x !== null);
    setShown(this.#readout, x !== null);
    if (x === null) return;

    const { isTime, series, xAt, yAt, width, bottom } = this.#chart;
    const left = xAt(x);
    const found = series
      .map((line) => ({ ...line, y: line.points.findLast(([at]) => at === x)?.[1] ?? null }))
      .filter(({ y }) => y !== null)
      .sort((a, b) => b.y - a.y)
      .map(({ name, style, y }) => ({ name, style, value: number(y), place: [left, yAt(y)] }));
    const heading = isTime ? dateAndClock(x) : plain(x);
    setAttributes(this.#rule, { d: `M${left},0V${bottom}` });
    setText(this.#heading, heading);
    this.#dots.show(found);
    this.#keys.show(found);
    const room = width - this.#readout.offsetWidth;
    const beside = left > width / 2 ? left - 12 - this.#readout.offsetWidth : left + 12;
    this.#readout.style.left = `${Math.max(0, Math.min(beside, room))}px`;
    const values = found.map(({ name, value }) => `${name} ${value}`).join(", ");
    setAttributes(this.#plot, {
      "aria-valuemax": this.#xs.length - 1,
      "aria-valuenow": this.#xs.indexOf(x),
      "aria-valuetext": `${heading}: ${values || "no value"}`,
    });
  }
}

function createDot() {
  const element = svg("circle", { r: 4 });
  const update = ({ style, place: [cx, cy] }) =>
    setAttributes(element, { ...seriesStyle(style), cx, cy });
  return { element, update };
}
