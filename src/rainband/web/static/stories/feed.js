// The latest posts, and how many there have been.

import { KeyedList, byId, explain, html, setShown, setText } from "../dom.js";
import { UNKNOWN, rate } from "../format.js";
import { createPost, showFigure, storyAddress } from "./parts.js";
import { SteadyList } from "./steady.js";

const RATE_WINDOW_SECS = 5;
const NONE_YET = ["", "Posts appear here as they arrive."];

export class Feed {
  #count = null;
  #samples = [];
  #outage = null;

  constructor(deletions, hasStories) {
    const keyOf = ({ post }) => post.id;
    const entries = new KeyedList(byId("feed"), (entry) => createEntry(entry, hasStories), keyOf);
    this.list = new SteadyList({
      list: byId("feed-frame"),
      note: byId("feed-note"),
      keyOf,
      sift: deletions.siftPosts,
      draw: (posts) => {
        entries.show(posts ?? []);
        setShown(byId("no-posts"), !posts?.length);
        if (!posts?.length) explain(byId("no-posts"), ...(this.#outage ?? NONE_YET));
      },
    });
  }

  onStreamed(latest) {
    this.#count = latest.count;
    this.#outage = null;
    showFigure("post-count", latest.count, "post");
    showFigure("alert-count", latest.alerts, "alert");
    this.list.offer(latest.posts);
  }

  onOutage(why) {
    this.#outage = why;
    for (const id of ["post-count", "post-rate", "alert-count"]) setText(byId(id), UNKNOWN);
    this.clear();
  }

  /** By the clock, since a feed that has stopped sends no answers. */
  onSecond() {
    if (this.#count === null) return;
    const now = { secs: performance.now() / 1000, count: this.#count };
    const isRecent = (then) => now.secs - then.secs <= RATE_WINDOW_SECS && then.count <= now.count;
    this.#samples = [...this.#samples.filter(isRecent), now];
    const [then] = this.#samples;
    const secs = now.secs - then.secs;
    if (secs > 0.5) setText(byId("post-rate"), rate((now.count - then.count) / secs));
  }

  clear() {
    this.#count = null;
    this.list.replace(null);
  }
}

/** A post is judged once, so its entry never changes. */
function createEntry({ post, novelty, first, story }, hasStories) {
  const { text, byline, update } = createPost();
  update(post);
  const hint = "Novelty: 0 is a repeat, and 1 is like nothing before";
  const label = html("span", { class: "unseen" }, "Novelty ");
  const gauge = html("span", { class: "novelty", title: hint }, label, novelty.toFixed(2));
  gauge.style.setProperty("--share", novelty);
  if (first) byline.prepend(html("span", { class: "mark first" }, "First story"));
  if (hasStories && story !== post.id)
    byline.append(html("a", { href: storyAddress(story) }, "Story"));
  const attributes = { "data-post": post.id, "data-first": first ? "" : null };
  return { element: html("li", attributes, gauge, html("div", {}, text, byline)) };
}
