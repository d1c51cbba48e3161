// Which posts have been deleted, so that nothing the page holds, or has yet to receive, shows them.

// Longer than any answer that was made before a deletion takes to arrive.
const REMEMBER_MS = 30_000;

export class Deletions {
  #count = null;
  /** Each id or author, with when it was last listed. */
  #ids = new Map();
  #authors = new Map();

  /**
   * Takes an answer of the posts panel.
   * @returns {"none" | "listed" | "missed"} What deletions there were since the last answer.
   */
  note({ deletions, deleted }) {
    const now = performance.now();
    for (const { id, author } of deleted) {
      if (author === null) this.#ids.set(id, now);
      else this.#authors.set(author, now);
    }
    for (const names of [this.#ids, this.#authors]) {
      for (const [name, time] of names) if (now - time > REMEMBER_MS) names.delete(name);
    }
    const fresh = deletions - (this.#count ?? deletions - deleted.length);
    this.#count = deletions;
    if (fresh < 0 || fresh > deleted.length) return "missed";
    return fresh ? "listed" : "none";
  }

  #has = ({ id, author }) => this.#ids.has(id) || this.#authors.has(author);

  /** For the entries of the feed or of a timeline. */
  siftPosts = (entries) => entries.filter(({ post }) => !this.#has(post));

  /** A story stays for as long as it has a post to show. */
  siftCards = (cards) =>
    cards.flatMap((card) => {
      const [first, typical] = [card.first_post, card.typical_post].map((post) =>
        post && !this.#has(post) ? post : null,
      );
      const timeline = this.siftPosts(card.timeline);
      const isWhole =
        first === card.first_post &&
        typical === card.typical_post &&
        timeline.length === card.timeline.length;
      if (isWhole) return card;
      return first || typical
        ? { ...card, first_post: first, typical_post: typical, timeline }
        : [];
    });
}
