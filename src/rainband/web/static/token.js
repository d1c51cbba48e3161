// The token: taken from the address, kept for this browser tab, and asked for when it is refused.

import { byId, setShown, setText } from "./dom.js";

const KEY = "rainband-token";
const IN_FRAGMENT = /[#&]token=([!-%'-~]*)/;

let pendingPrompt = null;

export const token = () => sessionStorage.getItem(KEY);

/** Moves the token out of the address bar, where it could be seen, shared or bookmarked. */
export function takeTokenFromAddress() {
  const found = location.hash.match(IN_FRAGMENT);
  if (!found) return;
  const rest = location.hash.replace(IN_FRAGMENT, "").replace(/^&/, "#");
  history.replaceState(null, "", location.pathname + rest);
  const given = new URLSearchParams(`token=${found[1].replaceAll("+", "%2B")}`).get("token");
  if (/^[!-~]+$/.test(given)) sessionStorage.setItem(KEY, given);
}

/** Resolves to whether the user entered a token. Concurrent rejected requests share one form. */
export function askForToken({ canCancel }) {
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = byId("token-dialog");
    const input = byId("token");
    setText(byId("token-refusal"), token() ? "That token was not accepted." : "");
    setShown(byId("token-cancel"), canCancel);
    sessionStorage.removeItem(KEY);
    dialog.returnValue = "";
    dialog.onclose = () => {
      const isGiven = dialog.returnValue === "given";
      if (!isGiven && !canCancel) return dialog.showModal();
      if (isGiven) sessionStorage.setItem(KEY, input.value.trim());
      input.value = "";
      pendingPrompt = null;
      resolve(isGiven);
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
