// Decides what a live list shows: the newest answer, unless somebody is reading the list.

import { setText } from "../dom.js";

// A pointer that has been left lying on a list must not stop a wall display.
const POINTER_TIMEOUT_MS = 60_000;
// After missed deletions: how long the old items may wait for their replacements,
const GRACE_MS = 300;
// and for how long an answer might still come from the server's cache.
const INVALIDATION_MS = 15_000;

export class StableList {
  #options;
  #newest = null;
  #shown = null;
  #isPaused = false;
  #pointerTimer = null;
  #graceTimer = null;
  #invalidUntil = 0;

  /**
   * @param {object} options
   * @param {Element} [options.list] It holds its order while the pointer or the focus is in it.
   * @param {Element} options.note Says that there are updates.
   * @param {(item: any) => string} options.keyOf
   * @param {(items: any[]) => any[]} options.dropDeleted Leaves out what has been deleted.
   * @param {(held: any, newest: any) => any} [options.revise] Corrects an item that is held, given
   *   the newest answer's version, if it has one.
   * @param {(items: any[] | null) => void} options.draw Null means that there is no answer yet.
   */
  constructor(options) {
    this.#options = options;
    const release = () => {
      clearTimeout(this.#pointerTimer);
      this.#pointerTimer = null;
      this.refresh();
    };
    options.list?.addEventListener("pointermove", () => {
      clearTimeout(this.#pointerTimer);
      this.#pointerTimer = setTimeout(release, POINTER_TIMEOUT_MS);
    });
    options.list?.addEventListener("pointerleave", release);
    // A moment later, the focus has arrived wherever it was going.
    options.list?.addEventListener("focusout", () => setTimeout(() => this.refresh()));
  }

  set isPaused(isPaused) {
    this.#isPaused = isPaused;
    this.refresh();
  }

  offer(items) {
    clearTimeout(this.#graceTimer);
    this.#graceTimer = null;
    this.#newest = items;
    if (performance.now() < this.#invalidUntil)
      this.#shown = this.#merged((_, newest) => newest ?? []);
    this.refresh();
  }

  /** Shows these at once, however the list is held. */
  replace(items) {
    this.#shown = null;
    this.offer(items);
  }

  /** After missed deletions: for `ms`, keep only the items that the newest answer still has. */
  invalidate(ms = INVALIDATION_MS) {
    this.#invalidUntil = performance.now() + ms;
    this.#graceTimer ??= setTimeout(() => this.replace(null), GRACE_MS);
  }

  /** Draws again only if it holds something that has been deleted. */
  dropDeleted() {
    const isUnchanged = (items) => {
      const remaining = this.#options.dropDeleted(items ?? []);
      return (items ?? []).every((item, at) => item === remaining[at]);
    };
    if (!isUnchanged(this.#shown) || !isUnchanged(this.#newest)) this.refresh();
  }

  refresh() {
    const { list, note, keyOf, dropDeleted, revise = (held) => held, draw } = this.#options;
    // A click leaves the focus behind too, but only a keyboard's focus is visible.
    const focused = document.activeElement;
    const isRead =
      this.#pointerTimer !== null || (list?.contains(focused) && focused.matches(":focus-visible"));
    const renew = (held, newest) => newest ?? revise(held);
    this.#newest &&= dropDeleted(this.#newest);
    if (!this.#shown?.length || !(this.#isPaused || isRead)) this.#shown = this.#newest;
    else this.#shown = dropDeleted(this.#merged(this.#isPaused ? revise : renew));
    draw(this.#shown);

    const signature = (items) => JSON.stringify(items?.map((item) => [keyOf(item), item.size]));
    const isBehind =
      this.#shown !== this.#newest && signature(this.#shown) !== signature(this.#newest);
    setText(note, isBehind ? "Updates waiting" : this.#isPaused ? "Paused" : "");
  }

  /** The shown items, in their order, each merged with its version in the newest answer. */
  #merged(merge) {
    const { keyOf } = this.#options;
    const newest = new Map(this.#newest?.map((item) => [keyOf(item), item]));
    return this.#shown?.flatMap((item) => merge(item, newest.get(keyOf(item)))) ?? null;
  }
}
