// A list of errors or of dead letters, newest first.

import { KeyedList, html, setShown } from "../dom.js";
import { dateAndClock, instant, plain } from "../format.js";

export function createErrorList(section, label, whenEmpty) {
  const list = html("ol", { class: "error-list", tabindex: 0, "aria-label": label, hidden: "" });
  const empty = html("p", { class: "empty" }, whenEmpty);
  const entries = new KeyedList(list, createEntry, (error) => JSON.stringify(error));
  section.append(list, empty);

  return (errors) => {
    entries.show(errors.toReversed());
    setShown(list, errors.length > 0);
    setShown(empty, errors.length === 0);
  };
}

function createEntry({ time, component, message, record }) {
  const when = html("time", { datetime: time }, dateAndClock(instant(time)));
  const byline = html("p", { class: "byline" }, html("bdi", { class: "author" }, component), when);
  const element = html("li", {}, byline, html("p", { class: "message", dir: "auto" }, message));
  if (record !== null) element.append(html("p", { class: "record", dir: "auto" }, plain(record)));
  return { element };
}
