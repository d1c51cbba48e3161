// The latest posts, and how many there have been.

import {
  KeyedList,
  byId,
  html,
  setAttributes,
  setExplanation,
  setShown,
  setText,
} from "../dom.js";
import { UNKNOWN, rate } from "../format.js";
import { createPost, showFigure, storyAddress } from "./parts.js";
import { StableList } from "./stable-list.js";

const RATE_WINDOW_SECS = 5;
const SHORTEST_ENTRY_REMS = 3.25;
const NONE_YET = ["", "Posts appear here as they arrive."];
const NONE_KEPT = ["No posts to list", "The latest came before a restart, or have been deleted."];

export class Feed {
  #count = null;
  #samples = [];
  #outage = null;
  #fitting = 0;
  #isScrolled = false;

  constructor(deletions, hasStories) {
    const keyOf = ({ post }) => post.id;
    const entries = new KeyedList(byId("feed"), () => createEntry(hasStories), keyOf);
    const frame = byId("feed-frame");
    this.list = new StableList({
      list: frame,
      note: byId("feed-note"),
      keyOf,
      dropDeleted: deletions.filterPosts,
      draw: (posts) => {
        // Most are replaced within moments, so those beyond the frame wait for somebody to scroll.
        entries.show(posts?.slice(0, this.#isScrolled ? Infinity : this.#fitting + 1) ?? []);
        setShown(byId("no-posts"), !posts?.length);
        const why = this.#outage ?? (this.#count ? NONE_KEPT : NONE_YET);
        if (!posts?.length) setExplanation(byId("no-posts"), ...why);
      },
    });
    frame.onscroll = () => {
      this.#isScrolled = frame.scrollTop > 0;
      this.list.refresh();
    };
    new ResizeObserver(([{ contentRect }]) => {
      const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
      this.#fitting = Math.floor(contentRect.height / (SHORTEST_ENTRY_REMS * rem));
      requestAnimationFrame(() => this.list.refresh());
    }).observe(frame);
  }

  onStreamed(latest) {
    this.#count = latest.count;
    this.#outage = null;
    showFigure("post-count", latest.count, "post", " so far");
    showFigure("alert-count", latest.alerts, "alert");
    this.#showRate(0.8);
    this.list.offer(latest.posts);
  }

  onOutage(why) {
    this.#outage = why;
    for (const id of ["post-count", "post-rate", "alert-count"]) setText(byId(id), UNKNOWN);
    this.clear();
  }

  /** The rate is drawn with the posts, which saves a frame. But a feed that stops sends none. */
  onSecond() {
    if (this.#count !== null) this.#showRate(2);
  }

  clear() {
    this.#count = null;
    this.list.replace(null);
  }

  #showRate(minIntervalSecs) {
    const now = { secs: performance.now() / 1000, count: this.#count };
    if (now.secs - this.#samples.at(-1)?.secs < minIntervalSecs) return;
    const isRecent = (then) => now.secs - then.secs <= RATE_WINDOW_SECS && then.count <= now.count;
    this.#samples = [...this.#samples.filter(isRecent), now];
    const [then] = this.#samples;
    const secs = now.secs - then.secs;
    if (secs > 0.5) setText(byId("post-rate"), rate((now.count - then.count) / secs));
  }
}

function createEntry(hasStories) {
  const { text, byline, update: showPost } = createPost();
  const hint = "Novelty: 0 is a repeat, and 1 is like nothing before";
  const meter = { role: "meter", "aria-label": "Novelty", "aria-valuemax": 1 };
  const gauge = html("span", { class: "novelty", title: hint, ...meter });
  const mark = html("span", { class: "mark first" }, "First story");
  const storyLink = html("a", {}, "Story");
  byline.prepend(mark);
  byline.append(storyLink);
  const element = html("li", {}, gauge, text, byline);

  function update({ post, novelty, first, event }) {
    if (element.dataset.post === post.id) return; // A post's novelty never changes.
    setAttributes(element, { "data-post": post.id, "data-first": first ? "" : null });
    showPost(post);
    setText(gauge, novelty.toFixed(2));
    setAttributes(gauge, { "aria-valuenow": novelty });
    gauge.style.backgroundSize = `${100 * novelty}% 3px, 100% 3px`;
    setShown(mark, first);
    setShown(storyLink, hasStories && event !== post.id);
    setAttributes(storyLink, { href: storyAddress(event) });
  }

  return { element, update, isReusable: true };
}
