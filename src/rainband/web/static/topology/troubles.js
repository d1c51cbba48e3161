// A list of errors or of dead letters, newest first.

import { KeyedList, html, setShown } from "../dom.js";
import { dateAndClock, instant, plain } from "../format.js";

export function createTroubles(section, label, whenEmpty) {
  const list = html("ol", { class: "troubles", tabindex: 0, "aria-label": label, hidden: "" });
  const empty = html("p", { class: "empty" }, whenEmpty);
  const entries = new KeyedList(list, createTrouble, (trouble) => JSON.stringify(trouble));
  section.append(list, empty);

  return (troubles) => {
    entries.show(troubles.toReversed());
    setShown(list, troubles.length > 0);
    setShown(empty, troubles.length === 0);
  };
}

function createTrouble({ time, component, message, record }) {
  const when = html("time", { datetime: time }, dateAndClock(instant(time)));
  const byline = html("p", { class: "byline" }, html("bdi", { class: "author" }, component), when);
  const element = html("li", {}, byline, html("p", { class: "message", dir: "auto" }, message));
  if (record !== null) element.append(html("p", { class: "record", dir: "auto" }, plain(record)));
  return { element };
}
