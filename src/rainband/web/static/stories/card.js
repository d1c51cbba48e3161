// One story in the ranking.

import { createSparkline } from "../charts/sparkline.js";
import { html, setAttributes, setShown, setText } from "../dom.js";
import { count, plural, secsBetween, span } from "../format.js";
import { createMarks, createPost, growthOf, startOf, storyAddress, titleOf } from "./parts.js";

const FULL_CURVE_POSTS = 20;

export function createCard({ id }) {
  const title = html("a", { href: storyAddress(id), dir: "auto" });
  const headline = html("div", { class: "headline" }, html("h3", {}, title));
  const post = createPost();
  const showMarks = createMarks(headline, post.byline);
  const role = html("span", { class: "role" });
  post.byline.prepend(role);
  const typical = createTypical();
  const reason = html("p", { class: "reason" });
  const [posts, authors] = [createAmount("post"), createAmount("author")];
  const curve = createSparkline(FULL_CURVE_POSTS);
  const [age, latest] = [html("span"), html("span")];
  const element = html(
    "li",
    { class: "card", "data-story": id },
    html("div", { class: "gist" }, headline, post.text, post.byline, typical.element),
    html(
      "div",
      { class: "growth" },
      html("p", { class: "amounts" }, posts.element, " ", authors.element),
      curve.element,
      html("p", { class: "ages" }, age, " ", latest),
    ),
    reason,
  );
  element.onclick = ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) title.click();
  };

  let shown;

  function update(card, index) {
    setAttributes(element, { "data-rank": index + 1 });
    if (card === shown) return;
    shown = card;
    setAttributes(element, { "data-alerted": card.is_alerted ? "" : null });
    setText(title, titleOf(card));
    showMarks(card);
    post.update(card.first_post ?? card.typical_post);
    setText(role, card.first_post ? "First post" : "Typical post");
    typical.update(card);
    setText(reason, card.reason);
    setAttributes(reason, { title: card.reason });
    posts.update(card.size);
    authors.update(card.authors);
    curve.draw(growthOf(card));
    const [secs, quiet] = [startOf(card), card.latest_time].map((time) =>
      secsBetween(time, card.now),
    );
    setText(age, secs === null ? "" : `${span(secs)} old`);
    setText(latest, quiet === null ? "" : quiet < 60 ? "active now" : `quiet for ${span(quiet)}`);
  }

  return { element, update };
}

/** A story can drift from its first post, so one line shows what most of it says. */
function createTypical() {
  const words = html("bdi");
  const element = html("p", { class: "typical" }, html("span", {}, "Typical"), " ", words);
  const update = ({ first_post: first, typical_post: typical }) => {
    const text = first && typical && typical.text !== first.text ? typical.text : "";
    setText(words, text);
    setAttributes(words, { title: text });
    setShown(element, text !== "");
  };
  return { element, update };
}

function createAmount(noun) {
  const [figure, unit] = [html("b"), html("span")];
  const update = (amount) => {
    setText(figure, count(amount));
    setText(unit, plural(amount, noun));
  };
  return { element: html("span", {}, figure, " ", unit), update };
}
