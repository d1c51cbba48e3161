"""Random flows, against plain loops over lists that share no code with the engine."""

from collections import Counter, defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.flow.support import EPOCH, driven

MODULUS = 10_007


def key(number):
    return number % 7


def mix(state, number):
    """Any change of order changes the result."""
    return ((state or 1) * 31 + number) % MODULUS


def running_mix(numbers):
    states = {}
    for number in numbers:
        states[key(number)] = mix(states.get(key(number)), number)
        yield states[key(number)]


def inner_join(numbers):
    sides = defaultdict(lambda: ([], []))
    for number in numbers:
        lefts, rights = sides[number % 29]
        (rights if number % 2 else lefts).append(number)
        yield from (
            (mix(n, number) for n in lefts) if number % 2 else (mix(number, n) for n in rights)
        )


def joined(stream):
    odd, even = stream.branch(lambda n: n % 2)
    pairs = even.key_by(lambda n: n % 29).join(odd.key_by(lambda n: n % 29))
    return pairs.map(lambda pair: mix(*pair))


def stateful(stream):
    return stream.key_by(key).stateful_map(lambda state, n: (mix(state, n), mix(state, n)))


def around_a_shuffle(stream):
    small, large = stream.branch(lambda n: n % 3 == 0)
    return stateful(small).merge(large)


def looped_around_a_shuffle(numbers):
    mixed = running_mix(n for n in numbers if n % 3 == 0)
    return [next(mixed) if n % 3 == 0 else n for n in numbers]


STEPS = {
    "map": (lambda s: s.map(lambda n: n * 3 + 1), lambda ns: [n * 3 + 1 for n in ns]),
    "filter": (lambda s: s.filter(lambda n: n % 5), lambda ns: [n for n in ns if n % 5]),
    "flat_map": (
        lambda s: s.flat_map(lambda n: range(n, n + n % 3)),
        lambda ns: [child for n in ns for child in range(n, n + n % 3)],
    ),
    "map_batch": (
        lambda s: s.map_batch(lambda ns: [n + 2 for n in ns]),
        lambda ns: [n + 2 for n in ns],
    ),
    "distinct": (lambda s: s.distinct(), lambda ns: list(dict.fromkeys(ns))),
    "stateful": (stateful, lambda ns: list(running_mix(ns))),
    "merge": (around_a_shuffle, looped_around_a_shuffle),
    "join": (joined, lambda ns: list(inner_join(ns))),
}


def grouped(numbers, key_of=key):
    groups = defaultdict(list)
    for number in numbers:
        groups[key_of(number)].append(number)
    return sorted(groups.items())


def spans(windows):
    return windows.map(lambda w: ((w.end - EPOCH).total_seconds(), w.key, w.value))


def time_of(number):
    return number % 100


def looped_sliding(numbers, lateness=20):
    counts, times = Counter(), []
    for number in numbers:
        # The first time is believed only when a second has come.
        watermark = max(times) - lateness if len(times) > 1 else -99
        for end in range(10, 140, 10):
            if end - 30 <= time_of(number) < end and end > watermark:
                counts[end, key(number)] += 1
        times.append(time_of(number))
    return [(*window, count) for window, count in sorted(counts.items())]


def sliding(stream):
    windows = stream.key_by(key).sliding(30, 10, time=time_of, lateness=20)
    windows.late.map(str)
    return spans(windows.count())


def looped_sessions(numbers):
    sessions = []
    for key, own in grouped(numbers):
        end = None
        for time in sorted(map(time_of, own)):
            count = sessions.pop()[2] if end is not None and time < end else 0
            sessions.append((end := time + 9, key, count + 1))
    return sorted(sessions)


ENDINGS = {
    "rows": (lambda s: s, list),
    "count": (lambda s: s.key_by(key).count(), lambda ns: [(k, len(g)) for k, g in grouped(ns)]),
    "sum": (lambda s: s.key_by(key).sum(abs), lambda ns: [(k, sum(g)) for k, g in grouped(ns)]),
    "top": (
        lambda s: s.key_by(key).top(3, by=abs),
        lambda ns: [(k, sorted(g, reverse=True)[:3]) for k, g in grouped(ns)],
    ),
    "fold": (
        lambda s: s.key_by(key).aggregate(lambda: None, mix),
        lambda ns: [(k, list(running_mix(g))[-1]) for k, g in grouped(ns)],
    ),
    "after a table": (
        lambda s: stateful(s.key_by(time_of).sum(abs).map(lambda entry: entry.value)),
        lambda ns: list(running_mix(sum(g) for _, g in grouped(ns, time_of))),
    ),
    "sliding": (sliding, looped_sliding),
    "sessions": (lambda s: spans(s.key_by(key).sessions(9, time=time_of).count()), looped_sessions),
}


@settings(max_examples=80)
@given(
    numbers=st.lists(st.integers(0, 300), min_size=10, max_size=60),
    steps=st.lists(st.sampled_from(sorted(STEPS)), max_size=5).filter(
        lambda s: s.count("join") < 2
    ),
    ending=st.sampled_from(sorted(ENDINGS)),
    tasks=st.integers(1, 4),
    batch_size=st.sampled_from([1, 2, 7, 1000]),
    crash_after=st.integers(0, 20),
)
def test_a_flow_agrees_with_a_loop(numbers, steps, ending, tasks, batch_size, crash_after):
    parts = [*map(STEPS.get, steps), ENDINGS[ending]]

    def build(stream):
        for add_step, _ in parts:
            stream = add_step(stream)
        return stream

    expected = numbers
    for _, loop in parts:
        expected = loop(expected)
    driver = driven(build, numbers, tasks=tasks, batch_size=batch_size)
    for _ in range(crash_after):
        driver.step()
    driver.crash()
    driver.run()
    assert driver.rows("out") == expected
    assert driver.dead_letters == []
