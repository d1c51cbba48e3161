// What cards, timelines and the feed have in common.

import {
  KeyedList,
  byId,
  html,
  outsideLink,
  setAttributes,
  setLink,
  setShown,
  setText,
} from "../dom.js";
import { clockOrDate, count, counted, dateAndClock, instant, plural } from "../format.js";

const DID_CHARACTERS = 14;
const SHOWN_SILENCE_MS = 3600e3;
const KIND_MARKS = { calendar: "Calendar", chatter: "Chatter", automated: "Automated" };

export const storyAddress = (id) => `#stories/${encodeURIComponent(id)}`;

export const titleOf = (card) => card.key_words.join("\u00a0· ") || "Untitled story";

/** A count in a list of figures, with a label that agrees with it. */
export function showFigure(id, amount, noun, rest = "") {
  setText(byId(id), count(amount));
  setText(byId(id).previousElementSibling, plural(amount, noun) + rest);
}

/** A post's text, and a line with its author, time, feed and link. */
export function createPost() {
  const text = html("p", { class: "text", dir: "auto" });
  const [author, feed] = [html("bdi", { class: "author" }), html("bdi", { class: "feed-name" })];
  const time = html("time");
  const link = outsideLink({ class: "outside" }, "Original");
  const byline = html("p", { class: "byline" }, author, time, feed, link);

  function update(post) {
    setText(text, post.text);
    showAuthor(author, post.author ?? "");
    setText(feed, post.feed ?? "");
    setLink(link, post.link);
    setText(time, post.time ? clockOrDate(instant(post.time)) : "");
    setAttributes(time, { datetime: post.time, title: null });
  }

  time.onpointerenter = spellOutTime;
  return { text, byline, update };
}

/** Only when it is wanted, as a date is slow to format and the feed has many. */
function spellOutTime({ target }) {
  target.title = dateAndClock(instant(target.dateTime));
}

/** Bluesky's feed names an author only by a long identifier, which tells a reader little. */
function showAuthor(element, name) {
  const isDid = name.startsWith("did:");
  const isCut = name.startsWith("did:plc:") && name.length > DID_CHARACTERS;
  setText(element, isCut ? `${name.slice(0, DID_CHARACTERS)}…` : name);
  setAttributes(element, { title: isDid ? name : null });
}

/** Adds a story's marks to a parent: its kind, its alert, its corroboration and its feeds. */
export function createMarks(parent, feedsParent = parent) {
  const kindMark = html("span", { class: "mark kind" });
  const alert = html("span", { class: "mark alert" }, "Alert");
  const [page, linkedPage] = [html("bdi", { class: "page" }), html("bdi", { class: "page" })];
  const wikipedia = html("span", { class: "mark wikipedia" }, "Wikipedia", page);
  const link = outsideLink({ class: "mark wikipedia outside" }, "Wikipedia", linkedPage);
  const feeds = html("span", { class: "feeds", title: "The feeds that carry it" });
  const feedList = new KeyedList(feeds, () => {
    const element = html("bdi", { class: "mark" });
    return { element, update: (name) => setText(element, name) };
  });
  parent.append(kindMark, alert, wikipedia, link);
  feedsParent.append(feeds);

  return ({ kind, is_alerted, corroboration, feeds: names }) => {
    const { title = "", link: address, edits, editors } = corroboration ?? {};
    const hint =
      corroboration && `${title}: ${counted(edits, "edit")} by ${counted(editors, "editor")}`;
    setText(kindMark, KIND_MARKS[kind] ?? "");
    setShown(kindMark, kind in KIND_MARKS);
    setShown(alert, is_alerted);
    setShown(wikipedia, !setLink(link, address) && corroboration !== null);
    for (const name of [page, linkedPage]) setText(name, `: ${title}`);
    for (const mark of [wikipedia, link]) setAttributes(mark, { title: hint });
    feedList.show(names);
  };
}

/** A story's size from its first post on. It has no points if the posts have no times. */
export function growthOf(card) {
  const [start, latest, now] = [startOf(card), card.latest_time, card.now].map(instant);
  // A long silence would squeeze the story itself into one vertical line.
  const end = now && Math.min(now, latest + Math.max(latest - start, SHOWN_SILENCE_MS));
  const curve = card.curve.map(([time, reached]) => [instant(time), reached]);
  const points = [];
  for (const [time, reached] of [...curve, [latest && end, card.size]]) {
    if (time === null) continue;
    const [lastAt, lastSize] = points.at(-1) ?? [-Infinity, reached];
    // Posts can come a little out of order.
    const at = Math.max(time, lastAt);
    // Each is a step up. A slope would show growth through a silence.
    if (reached > lastSize) points.push([at, reached - 1]);
    points.push([at, reached]);
  }
  const since = points.filter(([at]) => at >= start);
  return since.length > 1 ? since : [];
}

export const startOf = (card) => card.first_post?.time ?? card.curve[0]?.[0];
