"""Finds the stories whose held posts have all the words of a query."""

from collections.abc import Iterable

from rainband.apps.stories.ranking.ranker import Candidate
from rainband.apps.stories.ranking.samples import Samples
from rainband.apps.stories.words.characters import searchable


class StorySearch:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._texts: dict[int, str] = {}
        """By a post's number. Folding is slow, and a page repeats its search every few seconds."""

    def matches(self, query: str, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those with whole words come before those that have some only inside other words."""
        words = [word for word in map(searchable, query.split()) if not word.isspace()]
        # The "r d" of "R&D" must not be found in "for ducks".
        parts = [word if " " in word.strip() else word.strip() for word in words]
        earlier, self._texts = self._texts, {}
        whole: list[Candidate] = []
        partial: list[Candidate] = []
        for candidate in candidates if words else ():
            texts = {
                held.number: earlier.get(held.number)
                or searchable(f"{held.post.text} {held.post.author or ''}")
                for held in self._samples.of(candidate.event, all_recent=True).posts
            }
            self._texts |= texts
            text = "".join(texts.values())
            if all(part in text for part in parts):
                (whole if all(word in text for word in words) else partial).append(candidate)
        return whole + partial
