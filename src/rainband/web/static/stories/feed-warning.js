// Warns that the stories may lack posts, because a feed is down or has had a gap.

import { byId, setText } from "../dom.js";
import { counted } from "../format.js";

export function showFeedWarning(sources) {
  const faults = sources.flatMap(({ name, state, gaps }) => [
    state === "reconnecting" ? `${name} is reconnecting.` : [],
    gaps ? `${name} has had ${counted(gaps, "gap")} that could not be filled.` : [],
  ]);
  const text = faults.flat().join(" ");
  setText(byId("feed-warning"), text && `Posts may be missing. ${text}`);
}
