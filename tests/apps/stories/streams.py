"""Made-up streams of posts."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate, product
from random import Random

from msgspec.structs import replace

from rainband.apps.stories import Deletion, Post

START = datetime(2030, 1, 1, tzinfo=UTC)
WORDS = ["".join(letters) for letters in product("bdfgklmpr", "aeiou", "klmprvz", "aeiou", "xz")]


def at(minutes):
    return START + timedelta(minutes=minutes)


def chatter(count, seed=0, words=600):
    """Posts of Zipf-distributed words. About half rework an earlier one."""
    random, texts = Random(seed), []
    vocabulary = WORDS[:words]
    cumulative = list(accumulate(1 / rank for rank in range(1, words + 1)))
    for _ in range(count):
        fresh = random.choices(vocabulary, cum_weights=cumulative, k=random.randint(0, 18))
        if texts and random.random() < 0.5:
            fresh = random.choice(texts[-700:]).split()[: random.randint(4, 20)] + fresh[:2]
        texts.append(" ".join(fresh))
    return [
        Post(str(n), text, at(n), f"user{random.randrange(200)}") for n, text in enumerate(texts)
    ]


def eventful(count):
    """Chatter with repeats, deletions, gaps of weeks, and missing times."""
    random, events = Random(1), []
    for n, post in enumerate(chatter(count)):
        time = None if n % 97 == 0 else post.time + timedelta(days=20 * (n // 2100))
        events.append(replace(post, time=time))
        if random.random() < 0.1:
            earlier = events[-random.randint(1, min(len(events), 1500))]
            events.append(earlier if random.random() < 0.5 else Deletion(earlier.id))
    return events
