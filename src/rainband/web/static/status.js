// How the job is doing: in the masthead, and in a notice whenever the page is not live.

import { byId, setAttributes, setText } from "./dom.js";
import { clock, span } from "./format.js";

const LABELS = {
  starting: "Starting",
  running: "Live",
  complete: "Input ended",
  paused: "Job paused",
  rescaling: "Rescaling",
  ended: "Ended",
  unreachable: "Unreachable",
};
const NOTICES = {
  paused: "The job is paused, and reads nothing until it is resumed.",
  rescaling: "The job is restarting from a checkpoint with a new number of workers.",
  ended: "The job has ended. This is the last that it showed.",
};

let lastHeard = null;
let lastStatus = null;

export function showOverview({ name, engine, status, uptime_secs, metrics }) {
  if (status !== "unreachable") lastHeard = Date.now();
  lastStatus = status;
  setText(byId("job-name"), engine === "storm" ? `${name} on Storm` : name);
  setText(byId("uptime"), `up ${span(uptime_secs)}`);
  const title = `${name} · Rainband`;
  if (document.title !== title) document.title = title;
  const tasks = Object.values(metrics).flat();
  show(status === "running" && tasks.some((task) => task["input ended"]) ? "complete" : status);
}

export function showLoss(reason) {
  show(lastStatus === "ended" ? "ended" : "unreachable", reason);
}

function show(status, reason = "The job cannot be reached.") {
  const since = lastHeard ? ` This is how it stood at ${clock(lastHeard)}.` : "";
  const notice = status === "unreachable" ? `${reason}${since} Trying again…` : NOTICES[status];
  setText(byId("status"), LABELS[status]);
  setText(byId("notice"), notice ?? "");
  for (const id of ["status", "notice"]) setAttributes(byId(id), { "data-status": status });
}
