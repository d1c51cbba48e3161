// Shows the job's status: in the masthead, and in a notice whenever the page is not live.

import { byId, setAttributes, setText } from "./dom.js";
import { clock, span } from "./format.js";

const LABELS = {
  connecting: "Connecting",
  starting: "Starting",
  waiting: "Waiting",
  running: "Live",
  stalled: "Not updating",
  complete: "Input ended",
  paused: "Job paused",
  rescaling: "Rescaling",
  ended: "Ended",
  unreachable: "Unreachable",
};
const NOTICES = {
  starting: "The job is starting. Its first start on a machine can take a minute.",
  waiting: "Waiting for the job to answer.",
  paused: "The job is paused, and reads nothing until it is resumed.",
  rescaling: "The job is restarting from a checkpoint with a new number of workers.",
  ended: "The job has ended. This is the last that it showed.",
};

let lastContactAt = null;
let lastStatus = null;

/** @param {import("./freshness.js").Freshness} freshness */
export function showOverview({ name, engine, status, uptime_secs, metrics }, freshness) {
  if (status !== "unreachable") lastContactAt = Date.now();
  lastStatus = status;
  setText(byId("job-name"), engine === "storm" ? `${name} on Storm` : name);
  setText(byId("uptime"), `up ${span(uptime_secs)}`);
  const title = `${name} · Rainband`;
  if (document.title !== title) document.title = title;
  if (status === "unreachable") return showDisconnected();
  if (status !== "running") return show(status);
  const tasks = Object.values(metrics).flat();
  const isComplete = tasks.some((task) => task["input ended"]);
  show(...(freshness.statusOverride(uptime_secs) ?? [isComplete ? "complete" : status]));
}

export function showDisconnected(reason = "The job cannot be reached.") {
  if (lastStatus === "ended") return show("ended");
  const since = lastContactAt ? ` This is how it stood at ${clock(lastContactAt)}.` : "";
  show("unreachable", `${reason}${since} Trying again…`);
}

function show(status, notice = NOTICES[status]) {
  setText(byId("status"), LABELS[status]);
  setText(byId("notice"), notice ?? "");
  for (const id of ["status", "notice"]) setAttributes(byId(id), { "data-status": status });
}
