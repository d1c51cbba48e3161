// The token: taken from the address, shared by the browser's tabs, and asked for when it is refused.

import { byId, setText } from "./dom.js";

// Not a cookie, which would be sent to every other port of the host.
// A proxy may serve several dashboards from one origin, so each path has its own.
const KEY = `rainband-token ${location.pathname}`;
const IN_FRAGMENT = /[#&]token=([!-%'-~]*)/;
const REFUSED = "The last token was not accepted. If the job has restarted, it may have a new one.";

const dialog = byId("token-dialog");
let pendingPrompt = null;

export const token = () => localStorage.getItem(KEY);

takeTokenFromAddress();
addEventListener("hashchange", takeTokenFromAddress);
addEventListener("storage", ({ key }) => key === KEY && dialog.close("received"));

/** Moves the token out of the address bar, where it could be seen, shared or bookmarked. */
function takeTokenFromAddress() {
  const found = location.hash.match(IN_FRAGMENT);
  if (!found) return;
  const rest = location.hash.replace(IN_FRAGMENT, "").replace(/^&/, "#");
  history.replaceState(null, "", location.pathname + rest);
  const given = new URLSearchParams(`token=${found[1].replaceAll("+", "%2B")}`).get("token");
  if (!/^[!-~]+$/.test(given)) return;
  localStorage.setItem(KEY, given);
  dialog.close("received");
}

/**
 * Resolves once a token has been entered, or has come from the address or another tab.
 * Concurrent rejected requests share one form.
 * @param {string} [source] The file or the variable that has the token.
 */
export function askForToken(source) {
  pendingPrompt ??= new Promise((resolve) => {
    const input = byId("token");
    if (source) setText(byId("token-source"), source);
    setText(byId("token-refusal"), token() ? REFUSED : "");
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (!dialog.returnValue) return dialog.showModal();
      if (dialog.returnValue === "entered") localStorage.setItem(KEY, input.value.trim());
      input.value = "";
      pendingPrompt = null;
      resolve();
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
