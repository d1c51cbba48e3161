import pytest

from rainband.core.durations import parse_duration_secs


@pytest.mark.parametrize(
    ("text", "secs"),
    [
        ("0", 0),
        ("0s", 0),
        ("250ms", 0.25),
        ("90s", 90),
        ("5m", 300),
        ("1.5h", 5400),
        ("2d", 172_800),
        ("1w", 604_800),
        ("1h30m", 5400),
        ("1 h 30 m", 5400),
        ("1m500ms", 60.5),
    ],
)
def test_a_duration_is_the_sum_of_its_amounts(text, secs):
    assert parse_duration_secs(text) == secs


@pytest.mark.parametrize(
    "text", ["", "5", "h", "1h30", "-1s", ".5s", "1e3s", "1y", "1H", "5 minutes", " 1s", "1s\n"]
)
def test_other_text_is_not_a_duration(text):
    assert parse_duration_secs(text) is None
