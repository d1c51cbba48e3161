// How hard a component works, judged by its busiest task: an average would hide skew.

import { counted, percent } from "../format.js";

export const LOADS = [
  { name: "light", below: 0.5, range: "< 50%" },
  { name: "busy", below: 0.85, range: "50–85%" },
  { name: "saturated", below: Infinity, range: "> 85%" },
];

const knownShares = ({ tasks }) => tasks.map(({ busy }) => busy).filter((busy) => busy !== null);

/** Null if no task's share is known. */
export function busiest(component) {
  const shares = knownShares(component);
  return shares.length ? Math.max(...shares) : null;
}

export const loadOf = (share) =>
  share === null ? "unknown" : LOADS.find(({ below }) => share < below).name;

/** A flow's stage is named after just one of its steps, which may not be the slow one. */
function costliestStep(tasks = []) {
  const totals = new Map();
  for (const [step, secs] of tasks.flatMap((task) => Object.entries(task["secs by step"] ?? {}))) {
    totals.set(step, (totals.get(step) ?? 0) + secs);
  }
  return [...totals].sort(([, a], [, b]) => b - a)[0]?.[0];
}

/** A sentence in two parts: the bottleneck's name, and the rest. */
export function describeBottleneck({ bottleneck, components, metrics, status }) {
  const component = components.find(({ name }) => name === bottleneck);
  if (status === "starting") return ["", "The job is starting."];
  if (!component) return ["", "There is no bottleneck: every component is nearly idle."];
  const share = busiest(component);
  const { length } = component.tasks;
  const task = length > 1 ? `the busiest of its ${counted(length, "task")}` : "its task";
  const isSkewed = Math.min(...knownShares(component)) < share / 2;
  const skew = isSkewed ? " Its work is spread unevenly." : "";
  const room = loadOf(share) === "saturated" ? "" : ", with room to spare";
  const step = costliestStep(metrics[bottleneck]);
  const isOtherStep = step !== bottleneck && component.steps.includes(step);
  const stage = isOtherStep ? `, in the stage ${bottleneck},` : "";
  return [
    isOtherStep ? step : bottleneck,
    `${stage} is the bottleneck${room}: ${task} works ${percent(share)} of the time.${skew}`,
  ];
}
