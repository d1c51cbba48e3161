// Keeps the answer to one question about stories fresh.

import { Refusal, get, sleep } from "../api.js";

const EVERY_MS = 2000;
const REFUSALS_FOR_OUTAGE = 3;

export class Inquiry {
  #path;
  #onAnswer;
  #onError;
  #asking = null;
  #isWaiting = false;

  /** `onError` gets a sentence, and whether the last answer is now too old to show. */
  constructor(panel, onAnswer, onError) {
    this.#path = `panels/${encodeURIComponent(panel)}?q=`;
    this.#onAnswer = onAnswer;
    this.#onError = onError;
  }

  /** Asks until it is stopped or given another question. Null asks for the ranking. */
  async ask(question) {
    this.stop();
    const { signal } = (this.#asking = new AbortController());
    const path = this.#path + (question ? encodeURIComponent(JSON.stringify(question)) : "");
    let refusals = 0;
    while (!signal.aborted) {
      if (!document.hidden) {
        this.#isWaiting = true;
        const answer = await get(path, signal).catch((error) => error);
        if (signal.aborted) return;
        this.#isWaiting = false;
        refusals = answer instanceof Refusal ? refusals + 1 : 0;
        if (answer instanceof Error) this.#onError(answer.message, refusals >= REFUSALS_FOR_OUTAGE);
        else this.#onAnswer(answer);
      }
      await sleep(EVERY_MS);
    }
  }

  /** Asks now, unless an answer is on its way: frequent calls must not starve it. */
  hurry(question) {
    if (!this.#isWaiting) this.ask(question);
  }

  stop() {
    this.#isWaiting = false;
    this.#asking?.abort();
  }
}

/** Each card takes the answer's time and note along, so that they are held when it is. */
export const cardsOf = ({ now, note, stories }) => stories.map((card) => ({ ...card, now, note }));
