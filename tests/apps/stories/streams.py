"""Made-up streams of posts."""

from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random

from rainband.apps.stories import Post

START = datetime(2030, 1, 1, tzinfo=UTC)
WORDS = ["".join(letters) for letters in product("bdfgklmpr", "aeiou", "klmprvz", "aeiou", "xz")]


def at(minutes):
    return START + timedelta(minutes=minutes)


def chatter(count, seed=0, words=600):
    """Posts of Zipf-distributed words. About half rework an earlier one."""
    random, texts = Random(seed), []
    weights = [1 / rank for rank in range(1, words + 1)]
    for _ in range(count):
        fresh = random.choices(WORDS[:words], weights, k=random.randint(0, 18))
        if texts and random.random() < 0.5:
            fresh = random.choice(texts[-700:]).split()[: random.randint(4, 20)] + fresh[:2]
        texts.append(" ".join(fresh))
    return [
        Post(str(n), text, at(n), f"user{random.randrange(200)}") for n, text in enumerate(texts)
    ]
