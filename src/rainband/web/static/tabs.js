// The tabs. Each only sets the address's fragment, which decides what is shown.

import { byId, html, setAttributes, setShown } from "./dom.js";

/** @param {{id: string, label: string}[]} views */
export function createTabs(views) {
  const tabs = views.map(({ id, label }) => {
    const attributes = { id: `${id}-tab`, role: "tab", "aria-controls": `${id}-view` };
    const tab = html("button", attributes, label);
    tab.onclick = () => (location.hash = id);
    return tab;
  });
  byId("tabs").append(...tabs);
  byId("tabs").onkeydown = (event) => {
    const at = tabs.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    const tab = tabs.at(to % tabs.length);
    tab.focus();
    tab.click();
  };
}

export function selectTab(views, chosen) {
  for (const view of views) {
    const isChosen = view === chosen;
    setAttributes(byId(`${view.id}-tab`), {
      "aria-selected": isChosen,
      tabindex: isChosen ? 0 : -1,
    });
    setShown(byId(`${view.id}-view`), isChosen);
  }
}
