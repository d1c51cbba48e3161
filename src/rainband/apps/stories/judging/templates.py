"""Tells people who write in their own words from bots that fill in a form."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from rainband.apps.stories.words.terms import MAX_CHARACTERS, Tokenizer
from rainband.connectors.posts.post import Post

FULL_VARIETY = 0.4
"""People who write about an event in their own words differ at least this much."""
LEAST_VARIETY = 0.3
"""The first few reports differ less, since they quote one source. A form differs less still."""
MOST_VARIETY = 0.9
"""Posts that differ more than this, hashtags aside, are padding around a tag."""
PHRASE_WORDS = 6
"""People seldom write so many words alike by chance, and few names are so long."""
LIST_TICKERS = 3
"""A post with so many ticker symbols is a list, made to be found by searches."""

_TICKER = re.compile(r"\$(?<!\w\$)[A-Za-z][\w.]*")
_HASHTAG = re.compile(r"#\w+")
_WORD = re.compile(r"https?:\S+|[@$]\w+|([^\W\d]+)")
"""Links, mentions and tickers match too, so as to be passed over."""
_QUOTED_ACCOUNT = re.compile(r"(?:RT|rt) @(\w+)")


def originality(posts: Iterable[Post], tokenizer: Tokenizer) -> float | None:
    """From 0, for one form with its numbers and tickers changed, to 1. None for a single source."""
    texts = _text_of_each_source(posts)
    wordings = _wordings(texts, tokenizer)
    if len(texts) == len(wordings) == 1:
        # A tip about a share that many repost and nobody discusses is an advertisement.
        return 0.0 if _TICKER.search(texts[0]) else None
    untagged = [_HASHTAG.sub("", text) for text in texts]
    variety = _variety(wordings)
    scatter = variety if untagged == texts else _variety(_wordings(untagged, tokenizer))
    return min(variety / FULL_VARIETY, (1 - scatter) / (1 - MOST_VARIETY), 1)


def dominance(posts: Sequence[Post]) -> float:
    """The share of the posts that stem from one account, or of the sources that use one phrase."""
    by_one_account = max(Counter(map(_source, posts)).values()) / len(posts)
    texts = _text_of_each_source(posts)
    return max(by_one_account, max(_phrase_uses(texts).values(), default=0) / len(texts))


def has_stock_phrase(posts: Iterable[Post], distant_posts: Collection[Post]) -> bool:
    """Whether most sources use a phrase that the distant posts use too, as a share button's."""
    if not distant_posts:
        return False
    texts = _text_of_each_source(posts)
    least = max(2 / 3 * len(texts), 3)
    common = {phrase for phrase, uses in _phrase_uses(texts).items() if uses >= least}
    return bool(common) and any(common & _phrases(post.text) for post in distant_posts)


def has_own_words(posts: Iterable[Post], tokenizer: Tokenizer) -> bool:
    """Whether several sources tell it differently, however many others copy one of them."""
    wordings = _wordings(_text_of_each_source(posts), tokenizer)
    variety = _variety(list(dict.fromkeys(wordings)))
    share_no_word = math.isclose(variety, 1)
    return variety >= LEAST_VARIETY and not share_no_word


def _wordings(texts: Sequence[str], tokenizer: Tokenizer) -> list[frozenset[int]]:
    """The terms of each text but for numbers and tickers. There are none if most are lists."""
    blanked = [_TICKER.subn("", text[:MAX_CHARACTERS]) for text in texts]
    prose = [text for text, tickers in blanked if tickers < LIST_TICKERS]
    if 2 * len(prose) <= len(texts):
        return []
    return list(map(frozenset, tokenizer.terms_without_numbers(prose)))


def _text_of_each_source(posts: Iterable[Post]) -> list[str]:
    """A repost stands for its original, which the stream may never have carried."""
    by_source: dict[str, str] = {}
    originals: set[str] = set()
    for post in posts:
        quoted = _QUOTED_ACCOUNT.match(post.text)
        wording = post.text[quoted.end() :].lstrip(": ") if quoted else post.text
        opening = wording[:40]  # Services cut the ends of reposts short.
        if not (post.is_repost and opening in originals):
            by_source.setdefault(_source(post), wording)
        originals.add(opening)
    return list(by_source.values())


def _source(post: Post) -> str:
    quoted = _QUOTED_ACCOUNT.match(post.text)
    return quoted[1] if quoted else post.repost_of or post.author or post.id


def _phrase_uses(texts: Iterable[str]) -> Counter[tuple[str, ...]]:
    return Counter(chain.from_iterable(map(_phrases, texts)))


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = list(filter(None, _WORD.findall(text[:MAX_CHARACTERS].casefold())))
    return set(zip(*(words[skipped:] for skipped in range(PHRASE_WORDS)), strict=False))


def _variety(posts: Sequence[Collection[int]]) -> float:
    """The entropy of who uses which term: 0 for copies, and 1 if no two posts share a term."""
    if len(posts) < 2:
        return 0.0
    uses = Counter(chain.from_iterable(posts))
    surprise = sum(
        terms * count * math.log(len(posts) / count)
        for count, terms in Counter(uses.values()).items()
    )
    return surprise / max(uses.total(), 1) / math.log(len(posts))
