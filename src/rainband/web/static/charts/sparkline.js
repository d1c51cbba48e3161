// A small curve from zero, without axes, that stretches to the size its style gives it.

import { setAttributes, svg } from "../dom.js";
import { extent } from "./scales.js";

/** @param {number} minTop The y axis reaches at least this, so that small amounts look small. */
export function createSparkline(minTop = 1) {
  const area = svg("path", { class: "area" });
  const line = svg("path", { class: "line" });
  const tip = svg("path", { class: "tip" });
  const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };

  /** @param {[number, number][]} points In order of x. */
  function draw(points) {
    const left = points[0]?.[0];
    const width = points.at(-1)?.[0] - left;
    const height = Math.max(minTop, extent(points.map(([, y]) => y))[1]);
    const places = points.map(([x, y]) => [
      (width ? (100 * (x - left)) / width : 100).toFixed(1),
      (100 - (100 * y) / height).toFixed(1),
    ]);
    const path = places.length ? `M${places.join("L")}` : null;
    setAttributes(line, { d: path });
    setAttributes(area, { d: path && `${path}V100H${places[0][0]}Z` });
    setAttributes(tip, { d: path && `M${places.at(-1)}h0` });
  }

  return { element: svg("svg", { class: "sparkline", ...box }, area, line, tip), draw };
}
