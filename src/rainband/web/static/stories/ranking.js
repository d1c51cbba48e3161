// The list of stories: the best ones, or those that match a search.

import { KeyedList, byId, explain, setShown, setText } from "../dom.js";
import { counted, dateAndMinute, instant } from "../format.js";
import { createCard } from "./card.js";
import { Inquiry, cardsOf } from "./inquiry.js";
import { SteadyList } from "./steady.js";

const TYPING_MS = 200;

export class Ranking {
  #inquiry;
  #cards = new KeyedList(byId("cards"), createCard, ({ id }) => id);
  #words = "";
  #isNewQuestion = false;
  #problem = null;

  constructor(panel, deletions) {
    this.list = new SteadyList({
      list: byId("cards"),
      note: byId("cards-note"),
      keyOf: ({ id }) => id,
      sift: deletions.siftCards,
      draw: (cards) => this.#draw(cards),
    });
    this.#inquiry = new Inquiry(
      panel,
      (cards) => this.#take(cards),
      (sentence, isOutage) =>
        isOutage ? this.onOutage(["Not being updated", sentence]) : this.#fail(sentence),
    );
    let typing;
    byId("search").oninput = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#search(), TYPING_MS);
    };
    byId("search-form").onsubmit = (event) => {
      event.preventDefault();
      this.#search();
    };
    this.list.refresh();
  }

  onStreamed(answer) {
    setText(byId("stream-time"), answer.now ? dateAndMinute(instant(answer.now)) : "");
    if (!this.#words) this.#take(cardsOf(answer));
  }

  onOutage(why) {
    this.#problem = why;
    this.list.replace(null);
  }

  fetchAgain() {
    this.#inquiry.hurry(this.#question);
  }

  clear() {
    this.#inquiry.stop();
    byId("search").value = this.#words = "";
    this.#problem = null;
    this.list.replace(null);
  }

  #search() {
    const words = byId("search").value.trim();
    if (words === this.#words) return;
    this.#words = words;
    this.#isNewQuestion = true;
    this.#inquiry.ask(this.#question);
  }

  get #question() {
    return this.#words ? { search: this.#words } : null;
  }

  #take(cards) {
    // The stream keeps the ranking fresh. A search has to go on asking.
    if (!this.#words) this.#inquiry.stop();
    this.#problem = null;
    if (!this.#isNewQuestion) return this.list.offer(cards);
    this.#isNewQuestion = false;
    this.list.replace(cards);
    byId("cards").parentElement.scrollTop = 0;
    const found = `Found ${counted(cards.length, "story", "stories")}.`;
    setText(byId("search-outcome"), this.#words ? found : "");
  }

  /** An earlier answer to the same question is better than none. */
  #fail(sentence) {
    if (!this.#isNewQuestion) return;
    this.#problem = ["No answer yet", sentence];
    setText(byId("search-outcome"), sentence);
    this.list.replace(null);
  }

  #draw(cards) {
    this.#cards.show(cards ?? []);
    setText(byId("ranking-title"), this.#words ? "Matching stories" : "Top stories");
    const empty = byId("no-cards");
    setShown(empty, !cards?.length);
    explain(empty, ...this.#whyEmpty(cards));
  }

  #whyEmpty(cards) {
    if (this.#problem) return this.#problem;
    if (!cards) return ["Waiting for the job", "Stories appear here once it is reading posts."];
    if (this.#words) return ["No story matches", "Try fewer words. The search keeps looking."];
    return ["No stories yet", "One appears when several people post about the same new thing."];
  }
}
