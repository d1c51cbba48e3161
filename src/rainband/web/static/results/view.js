// The view of a job's own counters, line charts and tables.

import { LineChart } from "../charts/line.js";
import { byId, html, setExplanation, setShown, setText } from "../dom.js";
import { UNKNOWN, number } from "../format.js";
import { SortableTable } from "./table.js";

export class ResultsView {
  id = "results";
  label = "Results";
  #widgets = new Map();

  constructor(panels) {
    this.panels = panels.map(({ name }) => name);
    for (const { name, title, kind } of panels) {
      const note = html("p", { class: "note" });
      const content = createContent(kind, title, note);
      const header = html("header", {}, html("h2", { dir: "auto" }, title), note);
      const attributes = { class: `panel ${kind}-panel`, "aria-label": title };
      const outage = html("div", { class: "empty why", hidden: "" }, html("strong"), html("span"));
      const section = html("section", attributes, header, content.element, outage);
      byId(kind === "counter" ? "counters" : "exhibits").append(section);
      this.#widgets.set(name, { content, note, outage });
    }
  }

  /** The tab takes the job's name, unless another tab has it. */
  onOverview({ name }) {
    const words = name.replace(/[-_]+/g, " ").replace(/^./u, (first) => first.toUpperCase());
    const isFree = words.trim() && !["Stories", "Topology"].includes(words);
    setText(byId("results-tab"), isFree ? words : this.label);
  }

  onPanel(name, data) {
    this.#setAnswering(name, true).content.show(data);
  }

  onOutage(name, why) {
    setExplanation(this.#setAnswering(name, false).outage, ...why);
  }

  #setAnswering(name, isAnswering) {
    const widget = this.#widgets.get(name);
    setShown(widget.content.element, isAnswering);
    setShown(widget.note, isAnswering);
    setShown(widget.outage, !isAnswering);
    return widget;
  }
}

function createContent(kind, title, note) {
  if (kind === "line") return new LineChart(title);
  if (kind === "table") return new SortableTable(title, note);
  const element = html("p", { class: "counter" }, UNKNOWN);
  return { element, show: ({ value }) => setText(element, number(value)) };
}
