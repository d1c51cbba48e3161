// Chooses the views that the job has, and feeds the visible one from the stream.

import { get, sleep } from "./api.js";
import { Freshness } from "./freshness.js";
import { ResultsView } from "./results/view.js";
import { showDisconnected, showOverview } from "./status.js";
import { StoriesView } from "./stories/view.js";
import { follow } from "./stream.js";
import { createTabs, selectTab } from "./tabs.js";
import { TopologyView } from "./topology/view.js";

/**
 * @typedef {object} View
 * @property {string} id Its fragment, and the start of its elements' ids.
 * @property {string} label
 * @property {string[]} panels The names of the panels that it needs while it is visible.
 * @property {(detail: string) => void} [enter] Given what follows "/" in the fragment.
 * @property {() => void} [leave]
 * @property {(overview: object, isVisible: boolean) => void} [onOverview]
 * @property {(name: string, data: any) => void} [onPanel]
 * @property {(name: string, why: string[]) => void} [onOutage] Given a heading and a sentence, to
 *   show until the next answer.
 */

const RETRY_MS = 2000;

const panels = await firstPanels();
const ofKinds = (...kinds) => panels.filter(({ kind }) => kinds.includes(kind));
const storyPanels = ofKinds("stories", "posts");
const resultPanels = ofKinds("counter", "line", "table");

/** @type {View[]} */
const views = [
  storyPanels.length && new StoriesView(storyPanels),
  resultPanels.length && new ResultsView(resultPanels),
  new TopologyView(),
].filter(Boolean);
const freshness = new Freshness(panels);
let overview = null;
let visible = null;
let stopFollowing = null;

createTabs(views);
route();
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", subscribe);

async function firstPanels() {
  for (;;) {
    try {
      return await get("panels");
    } catch {
      showDisconnected();
      await sleep(RETRY_MS);
    }
  }
}

function route() {
  const [id, ...detail] = location.hash.slice(1).split("/");
  const chosen = views.find((view) => view.id === id) ?? views[0];
  if (chosen !== visible) {
    visible?.leave?.();
    visible = chosen;
    selectTab(views, chosen);
    subscribe();
  }
  chosen.enter?.(detail.join("/"));
}

function subscribe() {
  stopFollowing?.();
  if (document.hidden) return;
  freshness.expect(visible.panels);
  stopFollowing = follow(visible.panels, { onEvent, onDisconnect, beforeRetry });
}

function onEvent(type, data) {
  if (type === "overview") {
    if (overview && isAnotherRun(overview, data)) return reload();
    overview = data;
    showOverview(overview, freshness);
    for (const view of views) view.onOverview?.(data, view === visible);
    return;
  }
  if (freshness.record(data.name, type) && overview) showOverview(overview, freshness);
  if (type === "panel") visible.onPanel(data.name, data.data);
  else if (type === "outage") visible.onOutage(data.name, ["Not being updated", data.error]);
  else visible.onOutage(data.name, ["Starting", "This fills in once the job is ready."]);
}

function onDisconnect(reason) {
  freshness.forget();
  showDisconnected(reason);
}

/** On Storm one server can outlive a run, and then only the uptime tells. */
function isAnotherRun(before, now) {
  return now.server_id !== before.server_id || now.uptime_secs < before.uptime_secs;
}

/** Drops all that the views hold. Further events would start the reload over again. */
function reload() {
  stopFollowing();
  location.reload();
}

/** Another job may have taken this address, and would refuse a stream of these panels. */
async function beforeRetry(signal) {
  if (JSON.stringify(await get("panels", signal)) !== JSON.stringify(panels)) reload();
}
