// Polls the stories panel with one question, so that its answer stays fresh.

import { ApiError, get, sleep } from "../api.js";

const EVERY_MS = 2000;
const FAILURES_FOR_OUTAGE = 3;

export class PolledQuery {
  #path;
  #onAnswer;
  #onError;
  #controller = null;
  #isWaiting = false;

  /** `onError` gets a message, and whether the last answer is now too old to show. */
  constructor(panel, onAnswer, onError) {
    this.#path = `panels/${encodeURIComponent(panel)}?q=`;
    this.#onAnswer = onAnswer;
    this.#onError = onError;
  }

  /** Polls until it is stopped or given another question. Null requests the ranking. */
  async start(question) {
    this.stop();
    const { signal } = (this.#controller = new AbortController());
    const path = this.#path + (question ? encodeURIComponent(JSON.stringify(question)) : "");
    let failures = 0;
    while (!signal.aborted) {
      if (!document.hidden) {
        this.#isWaiting = true;
        const answer = await get(path, signal).catch((error) => error);
        if (signal.aborted) return;
        this.#isWaiting = false;
        failures = answer instanceof ApiError ? failures + 1 : 0;
        if (answer instanceof Error) this.#onError(answer.message, failures >= FAILURES_FOR_OUTAGE);
        else this.#onAnswer(answer);
      }
      await sleep(EVERY_MS);
    }
  }

  /** Polls now, unless a request is in flight, which frequent calls must not keep aborting. */
  refresh(question) {
    if (!this.#isWaiting) this.start(question);
  }

  stop() {
    this.#isWaiting = false;
    this.#controller?.abort();
  }
}

/** Each card takes the answer's time and note along, so that they are held when it is. */
export const cardsOf = ({ now, note, stories }) => stories.map((card) => ({ ...card, now, note }));
