// Which posts have been deleted, so that nothing the page holds, or has yet to receive, shows them.

// Longer than any answer that was made before a deletion takes to arrive.
const REMEMBER_MS = 30_000;

export class Deletions {
  #count = null;
  /** By post or author, oldest first. */
  #heardAt = new Map();

  /**
   * Takes an answer of the posts panel.
   * @returns {"none" | "listed" | "missed"} What deletions there were since the last answer.
   */
  note({ deletions, deleted }) {
    const now = performance.now();
    for (const [key, time] of this.#heardAt) {
      if (now - time <= REMEMBER_MS) break;
      this.#heardAt.delete(key);
    }
    const fresh = deletions - (this.#count ?? deletions - deleted.length);
    this.#count = deletions;
    if (!fresh) return "none";
    const hasMissed = fresh < 0 || fresh > deleted.length;
    for (const { id, author } of hasMissed ? deleted : deleted.slice(-fresh)) {
      const key = author === null ? `post ${id}` : `author ${author}`;
      this.#heardAt.delete(key);
      this.#heardAt.set(key, now);
    }
    return hasMissed ? "missed" : "listed";
  }

  #has = ({ id, author }) =>
    this.#heardAt.has(`post ${id}`) || (author !== null && this.#heardAt.has(`author ${author}`));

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
