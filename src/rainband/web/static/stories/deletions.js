// Tracks deleted posts, to remove them from what the page holds and from answers still in transit.

// Longer than any answer that was made before a deletion takes to arrive.
const REMEMBER_MS = 30_000;

export class Deletions {
  #count = null;
  /** By post or author, oldest first: when the notice arrived, and the post number it precedes. */
  #notices = new Map();

  /**
   * Takes an answer of the posts panel.
   * @returns {"none" | "listed" | "missed"} What deletions there were since the last answer.
   */
  record({ deletions, deleted }) {
    const now = performance.now();
    for (const [key, { receivedAt }] of this.#notices) {
      if (now - receivedAt <= REMEMBER_MS) break;
      this.#notices.delete(key);
    }
    const fresh = deletions - (this.#count ?? deletions - deleted.length);
    this.#count = deletions;
    if (!fresh) return "none";
    const hasMissed = fresh < 0 || fresh > deleted.length;
    for (const { id, author, before } of hasMissed ? deleted : deleted.slice(-fresh)) {
      const key = author === null ? `post ${id}` : `author ${author}`;
      this.#notices.delete(key);
      this.#notices.set(key, { receivedAt: now, before });
    }
    return hasMissed ? "missed" : "listed";
  }

  /** Whether a post is deleted. A deletion does not affect the posts that follow it. */
  #has({ id, author, number }) {
    const covers = (key) => number < this.#notices.get(key)?.before;
    return covers(`post ${id}`) || (author !== null && covers(`author ${author}`));
  }

  /** For the entries of the feed or of a timeline. */
  filterPosts = (entries) => entries.filter(({ post }) => !this.#has(post));

  /** A story stays for as long as it has a post to show. */
  filterCards = (cards) =>
    cards.flatMap((card) => {
      const [first, typical] = [card.first_post, card.typical_post].map((post) =>
        post && !this.#has(post) ? post : null,
      );
      const timeline = this.filterPosts(card.timeline);
      const isUnchanged =
        first === card.first_post &&
        typical === card.typical_post &&
        timeline.length === card.timeline.length;
      if (isUnchanged) return card;
      return first || typical
        ? withSafeTitle({ ...card, first_post: first, typical_post: typical, timeline })
        : [];
    });

  /** A held card's title may have words from a deleted post that the page has never seen. */
  reviseTitle = (card, newest) => (this.#count ? withSafeTitle(card, newest?.key_words) : card);
}

/** Keeps the key words that are in the card's own posts, or among those of a newer title. */
function withSafeTitle(card, newerWords = []) {
  const posts = [card.first_post, card.typical_post, ...card.timeline.map(({ post }) => post)];
  const known = [...posts.map((post) => post?.text), ...newerWords].join("\n").toLowerCase();
  const words = card.key_words.filter((word) => known.includes(word.toLowerCase()));
  return words.length === card.key_words.length ? card : { ...card, key_words: words };
}
