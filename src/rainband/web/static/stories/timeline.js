// One story in full, in a sheet over the ranking.

import { LineChart } from "../charts/line.js";
import { KeyedList, byId, html, setShown, setText } from "../dom.js";
import { count, secsBetween, span } from "../format.js";
import { PolledQuery, cardsOf } from "./query.js";
import { createMarks, createPost, growthOf, showFigure, startOf, titleOf } from "./parts.js";
import { StableList } from "./stable-list.js";

const GONE = "This story is gone, or is still too small to have a timeline.";

export class Timeline {
  #dialog = byId("story");
  #chart = new LineChart("The story's posts over time");
  #entries = new KeyedList(byId("timeline"), createEntry, ({ post }) => post.id);
  #showMarks = createMarks(byId("story-marks"));
  #query;
  #id = null;
  #shown;
  #problem = null;

  constructor(panel, deletions) {
    byId("story-chart").append(this.#chart.element);
    // The story as a list of one, so that it is held and filtered as the others are.
    this.list = new StableList({
      note: byId("timeline-note"),
      keyOf: ({ id }) => id,
      dropDeleted: deletions.filterCards,
      revise: deletions.reviseTitle,
      draw: (cards) => this.#draw(cards),
    });
    const fail = (message, isOutage) => {
      if (isOutage) return this.onOutage(["Not being updated", message]);
      this.#problem = message;
      this.list.refresh();
    };
    this.#query = new PolledQuery(panel, (answer) => this.list.offer(cardsOf(answer)), fail);
    this.#dialog.onclick = ({ target }) => target === this.#dialog && this.#dialog.close();
    this.#dialog.onclose = () =>
      this.#id === null || this.#dialog.open || location.replace("#stories");
  }

  /** Null closes it. */
  open(id) {
    if (id === this.#id) return;
    this.#id = id;
    this.#problem = null;
    this.#query.stop();
    this.list.replace(null);
    if (id === null) return this.#dialog.close();
    this.#dialog.showModal();
    this.#query.start({ story: id });
  }

  onOutage(why) {
    this.#problem = why.join(". ");
    this.list.replace(null);
  }

  fetchAgain() {
    if (this.#id !== null) this.#query.refresh({ story: this.#id });
  }

  #draw(cards) {
    const card = cards?.[0];
    if (card && card === this.#shown) return;
    this.#shown = card;
    setText(byId("story-title"), card ? titleOf(card) : "Story");
    setText(byId("no-story"), card ? "" : cards ? GONE : (this.#problem ?? "Fetching the story…"));
    setShown(byId("story-body"), Boolean(card));
    this.#entries.show(entriesOf(card));
    if (!card) return;
    this.#showMarks(card);
    setText(byId("story-reason"), card.reason);
    showFigure("story-size", card.size, "post");
    showFigure("story-authors", card.authors, "author");
    showFigure("story-growth", card.growth, "author", " in its best hour");
    setText(byId("story-age"), span(secsBetween(startOf(card), card.now)));
    const points = growthOf(card);
    setShown(this.#chart.element, points.length > 0);
    this.#chart.show({ x: "time", series: [{ name: "Posts", points }] });
  }
}

const entriesOf = (card) =>
  card?.timeline.map(({ post, size }) => ({
    post,
    label: post.id === card.first_post?.id ? "First post" : `Post ${count(size)}`,
  })) ?? [];

function createEntry() {
  const post = createPost();
  const place = html("span", { class: "place" });
  const update = (entry) => {
    setText(place, entry.label);
    post.update(entry.post);
  };
  return { element: html("li", {}, place, html("div", {}, post.text, post.byline)), update };
}
