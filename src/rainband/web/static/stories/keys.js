// The keyboard shortcuts of the Stories view.

import { byId } from "../dom.js";

const ACTIONS = {
  "/": () => byId("search").select(),
  p: () => byId("hold").onclick(),
  j: () => stepThroughCards(1),
  k: () => stepThroughCards(-1),
};

export function onKey(event) {
  const isTaken =
    event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select");
  const action = ACTIONS[event.key.toLowerCase()];
  if (isTaken || !action) return;
  event.preventDefault();
  action();
}

function stepThroughCards(step) {
  const cards = [...byId("cards").children];
  const at = cards.findIndex((card) => card.contains(document.activeElement));
  const card = cards[Math.max(0, at + step)];
  card?.querySelector("a").focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}
