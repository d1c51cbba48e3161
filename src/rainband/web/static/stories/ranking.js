// The list of stories: the best ones, or those that match a search or are of one kind.

import { KeyedList, byId, setExplanation, setShown, setText } from "../dom.js";
import { counted, instant, timeFormat } from "../format.js";
import { createCard } from "./card.js";
import { PolledQuery, cardsOf } from "./query.js";
import { StableList } from "./stable-list.js";

const TYPING_MS = 200;
const NONE_YET = [
  "No stories yet",
  "One appears when several people post about the same new thing.",
];
const NONE_OF_KIND = ["No stories of this kind", "Choose another kind to see the rest."];
const NO_MATCH = ["No story matches", "Try fewer words. The search keeps looking."];
const timeWithZone = timeFormat({
  day: "numeric",
  month: "short",
  year: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  timeZoneName: "short",
});

export class Ranking {
  #query;
  #cards = new KeyedList(byId("cards"), createCard, ({ id }) => id);
  /** Null for the ranking that the stream brings. */
  #question = null;
  #note = null;
  #isNewQuestion = false;
  #problem = null;

  constructor(panel, deletions) {
    this.list = new StableList({
      list: byId("cards"),
      note: byId("cards-note"),
      keyOf: ({ id }) => id,
      dropDeleted: deletions.filterCards,
      revise: deletions.reviseTitle,
      draw: (cards) => this.#draw(cards),
    });
    this.#query = new PolledQuery(
      panel,
      (answer) => this.#onAnswer(answer),
      (message, isOutage) =>
        isOutage ? this.onOutage(["Not being updated", message]) : this.#fail(message),
    );
    let typing;
    byId("search").oninput = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#updateQuestion(), TYPING_MS);
    };
    byId("search-form").onsubmit = (event) => {
      event.preventDefault();
      this.#updateQuestion();
    };
    byId("kind").onchange = () => this.#updateQuestion();
    this.list.refresh();
  }

  onStreamed(answer) {
    setText(byId("stream-time"), answer.now ? timeWithZone(instant(answer.now)) : "");
    if (!this.#question) this.#onAnswer(answer);
  }

  onOutage(why) {
    this.#problem = why;
    this.list.replace(null);
  }

  fetchAgain() {
    this.#query.refresh(this.#question);
  }

  clear() {
    this.#query.stop();
    byId("search").value = byId("kind").value = "";
    this.#question = this.#problem = null;
    this.list.replace(null);
  }

  #updateQuestion() {
    const [search, kind] = [byId("search").value.trim(), byId("kind").value];
    const question = search || kind ? { ...(search && { search }), ...(kind && { kind }) } : null;
    if (JSON.stringify(question) === JSON.stringify(this.#question)) return;
    this.#question = question;
    this.#isNewQuestion = true;
    this.#query.start(question);
  }

  #onAnswer(answer) {
    // The stream keeps the ranking fresh. Any other question has to be asked again and again.
    if (!this.#question) this.#query.stop();
    this.#problem = null;
    this.#note = answer.note;
    const cards = cardsOf(answer);
    if (!this.#isNewQuestion) return this.list.offer(cards);
    this.#isNewQuestion = false;
    this.list.replace(cards);
    byId("cards").parentElement.scrollTop = 0;
    const found = `Found ${counted(cards.length, "story", "stories")}. ${answer.note ?? ""}`;
    setText(byId("search-outcome"), this.#question ? found.trim() : "");
  }

  /** An earlier answer to the same question is better than none. */
  #fail(message) {
    if (!this.#isNewQuestion) return;
    this.#problem = ["No answer yet", message];
    setText(byId("search-outcome"), message);
    this.list.replace(null);
  }

  #draw(cards) {
    this.#cards.show(cards ?? []);
    setText(byId("ranking-title"), this.#question?.search ? "Matching stories" : "Top stories");
    const note = cards?.[0]?.note ?? "";
    setText(byId("ranking-note"), note);
    setShown(byId("ranking-note"), note !== "");
    const empty = byId("no-cards");
    setShown(empty, !cards?.length);
    setExplanation(empty, ...this.#whyEmpty(cards));
  }

  #whyEmpty(cards) {
    if (this.#problem) return this.#problem;
    if (!cards) return ["Waiting for the job", "Stories appear here once it is reading posts."];
    const { search, kind = "all" } = this.#question ?? {};
    const [heading, advice] = search ? NO_MATCH : kind === "all" ? NONE_YET : NONE_OF_KIND;
    return [heading, this.#note ?? advice];
  }
}
