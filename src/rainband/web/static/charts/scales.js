// Round values for the ticks of an axis.

import { day, timeFormat, withDecimals } from "../format.js";

/** @typedef {{low: number, high: number, ticks: number[], label: (value: number) => string}} Axis */

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3600e3, 86400e3];
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((times) => [times * SECOND, times * MINUTE]),
  ...[1, 2, 3, 6, 12].map((times) => times * HOUR),
  ...[1, 2, 7, 14].map((times) => times * DAY),
].sort((a, b) => a - b);

const second = timeFormat({ timeStyle: "medium" });
const minute = timeFormat({ timeStyle: "short" });
const month = timeFormat({ month: "short", year: "numeric" });
const [inShort, inPowers] = ["compact", "scientific"].map(
  (notation) => new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 13 }).format,
);

function labelFor(step) {
  if (step >= 1e15 || step < 1e-6) return inPowers;
  return step >= 1000 ? inShort : withDecimals[Math.max(0, Math.ceil(-Math.log10(step) - 1e-9))];
}

function roundStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((times) => times * power >= minStep);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step || 0);
}

/** @returns {Axis} With `widen`, its ends are ticks too. */
export function numberAxis(low, high, maxTicks, { areWhole, widen = false }) {
  // Ends that differ only by rounding are equal.
  if (high - low <= Math.abs(high) * 1e-12) high += Math.abs(high) || 1;
  const step = Math.max(roundStep((high - low) / maxTicks), areWhole ? 1 : 0);
  if (widen) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  return { low, high, ticks: multiples(step, low, high), label: labelFor(step) };
}

/** @returns {Axis} Its ticks fall on round times of the reader's clock and calendar. */
export function timeAxis(low, high, maxTicks) {
  if (high - low < SECOND) [low, high] = [low - SECOND, high + SECOND];
  const minStep = (high - low) / maxTicks;
  const step = TIME_STEPS.find((size) => size >= minStep);
  if (!step) return { low, high, ticks: months(low, high, minStep), label: month };
  const offset = new Date(high).getTimezoneOffset() * MINUTE;
  const ticks = multiples(step, low - offset, high - offset).map((local) => local + offset);
  const label = (time) => {
    if (step < MINUTE) return second(time);
    // Noon is on the same date whether or not the clocks have changed since.
    return (time - offset) % DAY === 0 ? day(time + 12 * HOUR) : minute(time);
  };
  return { low, high, ticks, label };
}

function months(low, high, minStepMs) {
  const minStep = minStepMs / (30 * DAY);
  const step =
    [1, 2, 3, 6].find((size) => size >= minStep) ?? 12 * Math.ceil(roundStep(minStep / 12));
  const [first, last] = [new Date(low), new Date(high)].map(
    (date) => date.getFullYear() * 12 + date.getMonth(),
  );
  return multiples(step, first, last)
    .map((index) => new Date(Math.floor(index / 12), index % 12).getTime())
    .filter((time) => time >= low);
}

/** The minimum and the maximum. `Math.min(...values)` would overflow the stack on a long list. */
export function extent(values) {
  return values.reduce(
    ([low, high], value) => [Math.min(low, value), Math.max(high, value)],
    [Infinity, -Infinity],
  );
}
