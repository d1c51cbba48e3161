// The view of a job's own counters, line charts and tables.

import { LineChart } from "../charts/line.js";
import { byId, explain, html, setShown, setText } from "../dom.js";
import { UNKNOWN, number } from "../format.js";
import { SortableTable } from "./table.js";

export class ResultsView {
  id = "results";
  label = "Results";
  #exhibits = new Map();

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
      this.#exhibits.set(name, { content, note, outage });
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
    explain(this.#setAnswering(name, false).outage, ...why);
  }

  #setAnswering(name, isAnswering) {
    const exhibit = this.#exhibits.get(name);
    setShown(exhibit.content.element, isAnswering);
    setShown(exhibit.note, isAnswering);
    setShown(exhibit.outage, !isAnswering);
    return exhibit;
  }
}

function createContent(kind, title, note) {
  if (kind === "line") return new LineChart(title);
  if (kind === "table") return new SortableTable(title, note);
  const element = html("p", { class: "counter" }, UNKNOWN);
  return { element, show: ({ value }) => setText(element, number(value)) };
}
