// A line chart with axes and a legend.

import { KeyedList, html, setAttributes, setShown, setText, svg } from "../dom.js";
import { instant } from "../format.js";
import { Cursor } from "./cursor.js";
import { extent, numberAxis, timeAxis } from "./scales.js";
import { createKey, seriesStyle } from "./series.js";

const MARGIN = { top: 10, right: 14, bottom: 24 };
const LABEL_CHARACTER_PX = 7;

export class LineChart {
  #data = { isTime: false, series: [] };
  #size = null;
  #label;
  #plot;
  #empty = html("p", { class: "empty" }, "No points yet.");
  #cursor;
  #lists;

  constructor(label) {
    this.#label = label;
    const [rows, columns, lines] = [svg("g"), svg("g"), svg("g")];
    const legend = html("ul", { class: "legend", "aria-label": "Series" });
    this.#plot = html("div", { class: "plot" });
    this.#plot.append(svg("svg", { "aria-hidden": true }, rows, columns, lines), this.#empty);
    this.#cursor = new Cursor(this.#plot, label);
    this.#lists = {
      rows: new KeyedList(rows, () => createTick("row")),
      columns: new KeyedList(columns, () => createTick("column")),
      lines: new KeyedList(lines, createLine),
      legend: new KeyedList(legend, createKey),
    };
    this.element = html("div", { class: "chart" }, this.#plot, legend);
    new ResizeObserver(([{ contentRect }]) => {
      this.#size = contentRect;
      this.#draw();
    }).observe(this.#plot);
  }

  /** @param {{x: "time" | "number", series: {name: string, points: [any, number?][]}[]}} answer */
  show({ x, series }) {
    const isTime = x === "time";
    const toPoint = ([at, y]) => [
      isTime && typeof at === "string" ? instant(at) : Number(at),
      y === null ? null : Number(y),
    ];
    // A series keeps its style for as long as it is there, however the others come and go.
    const styles = new Map(this.#data.series.map(({ name, style }) => [name, style]));
    const taken = new Set(series.map(({ name }) => styles.get(name)));
    const freeStyle = () => {
      let style = 0;
      while (taken.has(style)) style++;
      taken.add(style);
      return style;
    };
    const prepare = ({ name, points }) => ({
      name,
      style: styles.get(name) ?? freeStyle(),
      points: points.map(toPoint).sort(([a], [b]) => a - b),
    });
    this.#data = { isTime, series: series.map(prepare) };
    this.#draw();
  }

  #draw() {
    if (!this.#size?.width) return;
    const { isTime, series } = this.#data;
    const known = series.flatMap(({ points }) => points.filter(([, y]) => y !== null));
    setShown(this.#empty, known.length === 0);
    if (known.length === 0) {
      for (const list of Object.values(this.#lists)) list.show([]);
      return this.#cursor.follow(null);
    }
    const { xAxis, yAxis, xAt, yAt, left, right, bottom } = layOut(known, isTime, this.#size);
    this.#lists.rows.show(
      yAxis.ticks.map((tick) => {
        const y = Math.round(yAt(tick)) + 0.5;
        return { text: yAxis.label(tick), x: left - 8, y: y + 4, rule: `M${left},${y}H${right}` };
      }),
    );
    this.#lists.columns.show(
      xAxis.ticks.map((tick) => {
        const [text, x] = [xAxis.label(tick), Math.round(xAt(tick)) + 0.5];
        const fitting = Math.min(x, this.#size.width - (text.length * LABEL_CHARACTER_PX) / 2);
        return { text, x: fitting, y: bottom + 19, rule: `M${x},${bottom}v5` };
      }),
    );
    this.#lists.lines.show(series.map((line) => ({ ...line, ...trace(line.points, xAt, yAt) })));
    const repeatsTitle = series.length === 1 && series[0].name === this.#label;
    this.#lists.legend.show(repeatsTitle ? [] : series);
    this.#cursor.follow({ isTime, series, xAt, yAt, width: this.#size.width, bottom });
  }
}

function layOut(points, isTime, { width, height }) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  let [low, high] = extent(ys);
  // The axis reaches zero, unless that would flatten the lines.
  if (low > 0 && (low < high * 0.6 || low === high)) low = 0;
  if (high < 0 && (high > low * 0.6 || low === high)) high = 0;
  const rows = Math.max(2, height / 44);
  const yAxis = numberAxis(low, high, rows, { areWhole: ys.every(Number.isInteger), widen: true });
  const longest = Math.max(4, ...yAxis.ticks.map((tick) => yAxis.label(tick).length));
  const left = 10 + longest * LABEL_CHARACTER_PX;
  const columns = Math.max(2, (right - left) / 80);
  const xAxis = isTime
    ? timeAxis(...extent(xs), columns)
    : numberAxis(...extent(xs), columns, { areWhole: xs.every(Number.isInteger) });
  const scale = (axis, from, to) => (value) =>
    from + ((to - from) * (value - axis.low)) / (axis.high - axis.low);
  const [xAt, yAt] = [scale(xAxis, left, right), scale(yAxis, bottom, MARGIN.top)];
  return { xAxis, yAxis, xAt, yAt, left, right, bottom };
}

/** A line that breaks where a value is missing, and dots for the points that this leaves alone. */
function trace(points, xAt, yAt) {
  const isKnown = (index) => (points[index]?.[1] ?? null) !== null;
  let [line, dots] = ["", ""];
  points.forEach(([x, y], index) => {
    if (y === null) return;
    const place = `${xAt(x).toFixed(1)},${yAt(y).toFixed(1)}`;
    if (isKnown(index - 1)) line += `L${place}`;
    else if (isKnown(index + 1)) line += `M${place}`;
    else dots += `M${place}h0`;
  });
  return { line, dots };
}

function createLine() {
  const [stroke, points] = [svg("path", { class: "line" }), svg("path", { class: "tip" })];
  const element = svg("g", {}, stroke, points);
  const update = ({ style, line, dots }) => {
    setAttributes(element, seriesStyle(style));
    setAttributes(stroke, { d: line });
    setAttributes(points, { d: dots });
  };
  return { element, update };
}

function createTick(kind) {
  const [path, label] = [svg("path"), svg("text")];
  const update = ({ text, x, y, rule }) => {
    setAttributes(path, { d: rule });
    setAttributes(label, { x, y });
    setText(label, text);
  };
  return { element: svg("g", { class: `tick ${kind}` }, path, label), update };
}
