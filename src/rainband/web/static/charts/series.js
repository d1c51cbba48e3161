// The style that distinguishes each series: a colour and a pattern of dashes.

import { html, setAttributes, setText, svg } from "../dom.js";

// As many as charts.css has. Sharing no factor, they make 40 different pairs.
const COLOURS = 8;
const DASHES = 5;

export const seriesStyle = (style) => ({
  "data-colour": style % COLOURS,
  "data-dash": style % DASHES,
});

/** A sample of a series' line with its name, and a value if there is one. */
export function createKey() {
  const line = svg("path", { class: "line", d: "M1,5H21" });
  const sample = svg("svg", { class: "sample", "aria-hidden": true }, line);
  const [label, figure] = [html("bdi"), html("b")];
  const update = ({ name, style, value = "" }) => {
    setAttributes(sample, seriesStyle(style));
    setText(label, String(name));
    setText(figure, value);
  };
  return { element: html("li", {}, sample, label, figure), update };
}
