"""A day of fictional posts from a fictional town: five events, chatter and two kinds of bot."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

from rainband.connectors.posts import Post

_START = datetime(2030, 4, 1, 6, tzinfo=UTC)
_HOURS = 16
_PEOPLE = 900
_CHATTER_POSTS = 2800


class DemoEvent(NamedTuple):
    hour: float
    posts: int
    first: str
    reactions: tuple[str, ...]
    """Patterns, in which (a|b) means a or b at random."""


EVENTS = (
    DemoEvent(
        2.2,
        170,
        "A grain barge just hit the Orrin bridge. Deck is tilting, police closing both ends",
        (
            "(Orrin bridge|The bridge at Orrin) (closed|shut) after (a barge|a grain barge) "
            "(hit|struck|rammed) (a pier|the deck|it)",
            "(stuck|queueing|turned back) at Orrin bridge, (barge|a huge barge) (wedged|jammed) "
            "(underneath|against the pier)",
            "(police|engineers|divers) (checking|inspecting) the Orrin bridge deck after barge "
            "(crash|collision|strike)",
        ),
    ),
    DemoEvent(
        5.5,
        110,
        "Mayor Tavish Quell has resigned over the harbour contract audit, letter on the door",
        (
            "(Mayor Quell|Tavish Quell) (resigns|quits|steps down) (over|after|amid) harbour "
            "(contract|audit|contract audit)",
            "Quell (resignation|resigning) (was overdue|is a shock|changes nothing), the harbour "
            "(audit|contract) (stank|needs an inquiry|cost millions)",
            "who (replaces|follows) mayor Quell? council (meets|speaks) on the resignation",
        ),
    ),
    DemoEvent(
        8.1,
        80,
        "Two giraffes escaped from Marlock zoo and are strolling down the tram line",
        (
            "(escaped|runaway) giraffes (blocking|holding up|grazing by) the (tram|tram line)",
            "Marlock zoo (keepers|vets) (chasing|luring|herding) the giraffes with "
            "(carrots|branches|a van)",
            "(saw|filmed|met) the Marlock zoo giraffes (at the bank|at the lights|by the tram)",
        ),
    ),
    DemoEvent(
        11.4,
        230,
        "Blackout across the whole of Vessany after a bang at the Kilnside substation",
        (
            "(blackout|power cut|power outage) in Vessany, (Kilnside substation|the substation) "
            "(on fire|exploded|smoking)",
            "Vessany blackout: (lifts stuck|hospital on generators|traffic lights dead|no signal)",
            "(crews|engineers) at Kilnside substation say the blackout (may last hours|"
            "is spreading|hit 80,000 homes)",
        ),
    ),
    DemoEvent(
        14.3,
        130,
        "Dunmere Rovers win the Tidewater Cup on penalties, keeper saves the last kick!",
        (
            "(Dunmere Rovers|Rovers) (win|lift) the Tidewater Cup (on penalties|in a shootout)",
            "(fireworks|singing|tears) in Dunmere, Rovers (keeper|captain) is a Cup (hero|legend)",
            "Tidewater Cup (final|penalties) (wrecked my nerves|had it all), well done Rovers",
        ),
    ),
)

_ASIDES = (
    "(|||wow|oh no|unbelievable|breaking:|just heard|can anyone confirm|look outside) {} "
    "(|||says my neighbour|according to radio|photos soon|what a week|tell everyone|so strange)"
)
_CHATTER = (
    "(baking|burnt|craving|sharing|ordered|dropped|reheating|inventing|tasting|freezing|grilling|"
    "pickling) (soup|noodles|pancakes|dumplings|risotto|scones|curry|waffles|lentils|tacos|plums|"
    "porridge|omelette|chowder|pretzels|falafel) with (ginger|basil|honey|garlic|lemon|walnuts|"
    "mustard|cinnamon|olives|fennel|paprika|mint|sesame|rhubarb) for (lunch|supper|guests|grandma|"
    "brunch|colleagues|toddlers|flatmates|picnics|nobody)",
    "my (cat|puppy|parrot|uncle|landlord|tortoise|niece|rabbit|dentist|cousin|hamster|tutor) (hid|"
    "chewed|borrowed|painted|ignored|buried|sold|washed|broke|found|admired|stole) the (slippers|"
    "remote|umbrella|wallet|ladder|kettle|sofa|passport|teapot|scarf|bicycle|pillow|stapler) "
    "(yesterday|twice|proudly|overnight|somehow|quietly|indoors|upstairs|already|deliberately)",
    "(learning|avoiding|teaching|practising|missing|enjoying|failing|revising|trying|dreading) "
    "(chess|pottery|algebra|yoga|knitting|violin|sketching|rowing|origami|juggling|karate|sewing|"
    "tango|calligraphy|archery), so (sleepy|brave|clumsy|hopeful|grumpy|calm|silly|restless|"
    "smug|dizzy|patient|lucky) in the (attic|garden|library|garage|kitchen|park|cellar|hallway)",
)
_BOTS = (
    # One account that never stops, and a crowd of accounts with one script.
    (1, 190, _HOURS, "Automatic weather station reading: {} degrees, wind {} knots, sensor normal"),
    (240, 240, 0.7, "Claim your free gold coins now, limited bonus offer, use promo code {}{}"),
)


def demo_posts() -> list[Post]:
    """Return the same posts on every call. All people, places and events are made up."""
    drafts = sorted(_drafts(Random(7)))
    return [
        Post(f"demo-{number}", text, _START + timedelta(seconds=int(hour * 3600)), author, "demo")
        for number, (hour, author, text) in enumerate(drafts, 1)
    ]


def _drafts(random: Random) -> Iterator[tuple[float, str, str]]:
    def person() -> str:
        return f"fictional_{random.randrange(_PEOPLE):03}"

    def fill(pattern: str) -> str:
        chosen = re.sub(r"\((.*?)\)", lambda found: random.choice(found[1].split("|")), pattern)
        return chosen.strip()

    for _ in range(_CHATTER_POSTS):
        yield random.uniform(0, _HOURS), person(), fill(random.choice(_CHATTER))
    for event in EVENTS:
        yield event.hour, person(), event.first
        for _ in range(event.posts - 1):
            text = fill(_ASIDES.format(random.choice(event.reactions)))
            yield event.hour + 0.02 + random.expovariate(2), person(), text
    for accounts, posts, hours, template in _BOTS:
        for post in range(posts):
            text = template.format(random.randrange(10, 40), random.randrange(10, 40))
            yield _HOURS - random.uniform(0, hours), f"fictional_bot_{post % accounts:03}", text
