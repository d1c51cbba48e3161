// Each step's watermark, what it waits for, and the watermarks of its sources' splits.

import { KeyedList, byId, html, setAttributes, setShown, setText } from "../dom.js";
import { UNKNOWN, clockAndOtherDay, count, span } from "../format.js";
import { Table } from "../table.js";

const SPLITS_SHOWN = 6;

const timeOf = (secs) => (secs === null ? UNKNOWN : clockAndOtherDay(secs * 1000));

function drawName(cell) {
  const [source, split, mark] = [html("bdi"), html("bdi"), html("span", { class: "role" })];
  cell.append(source, " ", split, " ", mark);
  return (row) => {
    setText(source, row.source);
    setText(split, row.split);
    setText(mark, row.is_holding ? "holds the step" : row.is_left_out ? "idle, left out" : "");
    setAttributes(cell.parentElement, { class: row.is_holding ? "holding" : null });
  };
}

const SPLITS = [
  { heading: "Source", hint: "A source, and its partition or file", drawer: drawName },
  {
    heading: "Watermark",
    hint: "Its latest timestamp, minus the allowed lateness",
    kind: "number",
    text: (row) => timeOf(row.watermark),
  },
  {
    heading: "Lag",
    hint: "Records that have yet to be read",
    kind: "number",
    text: (row) => count(row.lag_records),
  },
  {
    heading: "Silent",
    hint: "How long it has been read to its end with no new record",
    kind: "number",
    text: (row) => span(row.silent_secs),
  },
];

function describeWatermark({ watermark, latest }) {
  if (watermark === null) return "No watermark yet";
  const place = `Watermark ${timeOf(watermark)}`;
  if (latest === null) return place;
  const distance = watermark < latest ? `${span(latest - watermark)} behind` : "at or past";
  return `${place}, ${distance} the latest event`;
}

function createStep({ step: name }) {
  const [watermark, holder] = [html("span"), html("p")];
  const table = new Table(`Splits of ${name}`, SPLITS, "");
  const fold = html("button", { type: "button" });
  const heading = html("h3", {}, html("bdi", {}, name));
  const header = html("header", {}, heading, watermark, holder);
  let [splits, isUnfolded] = [[], false];

  const drawSplits = () => {
    table.show(isUnfolded ? splits : splits.slice(0, SPLITS_SHOWN));
    setShown(table.element, splits.length > 0);
    setShown(fold, splits.length > SPLITS_SHOWN);
    setText(fold, isUnfolded ? "Show only the slowest" : `Show all ${count(splits.length)}`);
    setAttributes(fold, { "aria-expanded": isUnfolded });
  };
  fold.addEventListener("click", () => {
    isUnfolded = !isUnfolded;
    drawSplits();
  });
  const update = (step) => {
    setText(watermark, describeWatermark(step));
    setText(holder, step.held_by ? `It waits for ${step.held_by}.` : "Its input has ended.");
    splits = step.splits;
    drawSplits();
  };
  return { element: html("li", {}, header, table.element, fold), update };
}

/** @returns {(steps: object[]) => void} */
export function createEventTime() {
  const list = new KeyedList(byId("watermarks"), createStep, ({ step }) => step);
  return (steps) => {
    list.show(steps);
    setShown(byId("event-time"), steps.length > 0);
  };
}
