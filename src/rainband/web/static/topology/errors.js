// The job's errors, and its dead letters by step and cause. The newest come first.

import { KeyedList, html, setAttributes, setShown, setText } from "../dom.js";
import { count, counted, dateAndClock, instant, plain } from "../format.js";

function createList(section, label, createEntry, keyOf) {
  const list = html("ol", { class: "error-list", tabindex: 0, "aria-label": label, hidden: "" });
  const empty = html("p", { class: "empty" });
  const entries = new KeyedList(list, createEntry, keyOf);
  section.append(list, empty);

  return (items, whenEmpty) => {
    entries.show(items);
    setText(empty, whenEmpty);
    setShown(list, items.length > 0);
    setShown(empty, items.length === 0);
  };
}

/** @returns {(overview: object) => void} */
export function createErrorList(section) {
  const label = "Errors, newest first";
  const show = createList(section, label, createError, (error) => JSON.stringify(error));
  return (overview) => {
    const hasDeadLetters = overview.dead_letters.length > 0 || countFailedRecords(overview) > 0;
    const none = hasDeadLetters ? "None besides the dead letters." : "No errors.";
    show(overview.errors.toReversed(), none);
  };
}

/** @returns {(overview: object) => void} */
export function createDeadLetterList(section) {
  const label = "Dead letters, by step and error";
  const [total, files] = [html("p", { class: "note" }), html("p", { class: "files", dir: "auto" })];
  section.firstElementChild.append(total);
  const show = createList(section, label, createGroup);
  section.append(files);
  return (overview) => {
    const { dead_letters: groups, components } = overview;
    // In the graph's order, since an order by time would keep changing.
    const place = ({ component }) => components.findIndex(({ name }) => name === component);
    const sorted = groups.toSorted((a, b) => place(a) - place(b) || b.count - a.count);
    show(sorted, explainEmptyList(overview));
    const sum = groups.reduce((sum, group) => sum + group.count, 0);
    const names = [...new Set(groups.flatMap((group) => group.files))];
    setText(total, sum ? `${counted(sum, "record")} in this run` : "");
    setText(files, names.length ? `They are in ${names.join(", ")}` : "");
  };
}

/** Only a flow's steps have a kind. A topology's failed tuples are replayed. */
function countFailedRecords({ components }) {
  return components.reduce((sum, { kind, failed }) => sum + (kind ? failed : 0), 0);
}

/** A flow counts a failure at once, but saves its dead letter at the next checkpoint. */
function explainEmptyList(overview) {
  const failed = countFailedRecords(overview);
  if (!failed || ["ended", "failed"].includes(overview.status)) return "No dead letters.";
  // A rollback, which is listed as an error, discards dead letters but not their count.
  if (overview.errors.length) return "None saved. Any new ones are waiting for a checkpoint.";
  return `${counted(failed, "dead letter")} ${failed > 1 ? "are" : "is"} waiting for a checkpoint.`;
}

function createError({ time, component, message }) {
  const when = html("time", { datetime: time }, dateAndClock(instant(time)));
  const byline = html("p", { class: "byline" }, html("bdi", { class: "author" }, component), when);
  return { element: html("li", {}, byline, html("p", { class: "message", dir: "auto" }, message)) };
}

function createGroup() {
  const [step, total] = [html("bdi", { class: "author" }), html("b", { class: "alarming" })];
  const when = html("time");
  const [message, traceback, record] = ["message", "traceback", "record"].map((kind) =>
    html("p", { class: kind, dir: "auto" }),
  );
  const byline = html("p", { class: "byline" }, step, total, when);
  const details = html("details", {}, html("summary", {}, "Traceback"), traceback);
  const update = (group) => {
    setText(step, group.component);
    setText(total, count(group.count) + (group.is_mixed ? " with other errors" : ""));
    setText(when, `${group.count > 1 ? "latest " : ""}${dateAndClock(instant(group.time))}`);
    setAttributes(when, { datetime: group.time });
    setText(message, group.message);
    setText(traceback, group.traceback);
    setShown(details, group.traceback !== "");
    setText(record, group.record === null ? "null" : plain(group.record));
  };
  return { element: html("li", {}, byline, message, record, details), update };
}
