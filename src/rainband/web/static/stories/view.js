// The Stories view: the ranking, a story's timeline and the feed. They share pause and deletions.

import { byId, setShown, setText } from "../dom.js";
import { Deletions } from "./deletions.js";
import { showFeedWarning } from "./feed-warning.js";
import { Feed } from "./feed.js";
import { onKey } from "./keys.js";
import { Ranking } from "./ranking.js";
import { Timeline } from "./timeline.js";

export class StoriesView {
  id = "stories";
  label = "Stories";
  #deletions = new Deletions();
  #isPaused = false;
  #missesDeletions = false;
  #storiesPanel;
  #ranking;
  #timeline;
  #feed;
  #lists;

  constructor(panels) {
    const [stories, posts] = ["stories", "posts"].map(
      (wanted) => panels.find(({ kind }) => kind === wanted)?.name,
    );
    this.panels = [posts, stories].filter(Boolean);
    this.#storiesPanel = stories;
    if (stories) {
      this.#ranking = new Ranking(stories, this.#deletions);
      this.#timeline = new Timeline(stories, this.#deletions);
    } else {
      byId("feed-note").after(byId("hold"));
      byId("latest").lastElementChild.before(byId("feed-warning"));
    }
    if (posts) this.#feed = new Feed(this.#deletions, Boolean(stories));
    this.#lists = [this.#ranking, this.#timeline, this.#feed].flatMap((part) => part?.list ?? []);
    setShown(byId("ranking"), Boolean(stories));
    setShown(byId("latest"), Boolean(posts));
    byId("skip").onclick = () => byId("feed-frame").focus();
    byId("hold").onclick = () => this.#setPaused(!this.#isPaused);
  }

  enter(story) {
    document.addEventListener("keydown", onKey);
    this.#timeline?.open(new URLSearchParams(`id=${story}`).get("id") || null);
  }

  /** No deletions arrive while another view is shown, so every post is dropped. */
  leave() {
    document.removeEventListener("keydown", onKey);
    this.#setPaused(false);
    this.#timeline?.open(null);
    this.#ranking?.clear();
    this.#feed?.clear();
  }

  onOverview({ sources }) {
    showFeedWarning(sources);
    this.#feed?.onSecond();
  }

  onPanel(name, data) {
    if (name === this.#storiesPanel) return this.#ranking.onStreamed(data);
    const recorded = this.#deletions.record(data);
    const deletions = this.#missesDeletions ? "missed" : recorded;
    this.#missesDeletions = false;
    if (deletions === "missed") this.#feed.list.replace(null);
    this.#feed.onStreamed(data);
    if (deletions !== "none") for (const { list } of this.#storyParts) list.dropDeleted();
    if (deletions === "missed") this.#invalidateStories();
  }

  onOutage(name, why) {
    if (name === this.#storiesPanel) {
      for (const part of this.#storyParts) part.onOutage(why);
      return;
    }
    this.#feed.onOutage(why);
    // Deletions come with the posts, so until those are back no story may be held.
    this.#missesDeletions = true;
    this.#invalidateStories(Infinity);
  }

  get #storyParts() {
    return this.#ranking ? [this.#ranking, this.#timeline] : [];
  }

  #invalidateStories(ms) {
    for (const part of this.#storyParts) {
      part.list.invalidate(ms);
      part.fetchAgain();
    }
  }

  #setPaused(isPaused) {
    this.#isPaused = isPaused;
    setText(byId("hold-label"), isPaused ? "Resume" : "Pause");
    byId("hold").classList.toggle("primary", isPaused);
    for (const list of this.#lists) list.isPaused = isPaused;
  }
}
