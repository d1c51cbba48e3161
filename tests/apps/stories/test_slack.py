import html
import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rainband import Flow
from rainband.apps.stories import Alert, Post
from rainband.apps.stories.results import Corroborated, Corroboration
from rainband.apps.stories.slack import alert_message, corroboration_message
from rainband.connectors import read_values
from rainband.connectors.webhook import write_webhook
from servers.slack import OK, Slack, validate_message

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)
FIRST = Post(
    "at://did:plc:abc/app.bsky.feed.post/1",
    "Quake of 6.1 at 11:48,\nsay AT&T staff",
    NOON.astimezone(timezone(timedelta(hours=2))) - timedelta(minutes=12),
    "ana",
    link="https://social.example/@ana/1?a=1&b=2",
)
TYPICAL = Post("2", "Big quake in Lima", feed="bluesky")
ALERT = Alert(
    FIRST.id, "9", NOON, timedelta(minutes=12), 1200, 1, ("quake", "lima"), FIRST, TYPICAL
)
PAGE = Corroboration(
    "2024 Lima earthquake", "https://en.wikipedia.org/wiki/Lima_(Peru)", 14, 6, NOON
)

PIECES = [
    *["<!channel>", "<!here|here>", "<@U1>", "<#C1>", "<!subteam^S1>", "<@&1>", "@here", "@all"],
    *["@everyone", "@\u202eeveryone", "&#64;all", "&commat;all", "&lt;!channel&gt;", "~town"],
    *["*b*", "_i_", "`c`", "||s||", "\n# h", "\n> q", "\\", ":tada:", "\x00", "\ud83d", "😀" * 99],
    *["<https://evil.example|bank>", "[bank](https://evil.example)", "www.evil.example", "&" * 300],
    *["https://evil.example", "mailto:x", "a", "1", " ", ".", ":", "&", ";", ")", "|", ">"],
]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)
starts = ["", "https://good.example/", "https://good.example", "javascript:"]
links = st.builds(str.__add__, st.sampled_from(starts), hostile)
posts = st.builds(Post, hostile, hostile, st.none(), hostile, hostile, links)
key_words = st.lists(hostile, max_size=4).map(tuple)
OUR_LINK = re.compile(r"<(https?://[^\s|<>()\[\]@]+)\|([\w.-]+)>")
ACTS = re.compile(r"[@<>*_~`\[\]|\\#\x00\u202e]|://|:[a-z]|\.[a-z]|&\w+;")
LONG = Post("1", "&😀" * 9000, NOON, "&" * 9000, link=f"https://{'a' * 680}.example")


def strings(value, name=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from strings(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from strings(each, name)
    elif isinstance(value, str) and name not in ("type", "time"):
        yield name, value


def check(message, given_links):
    assert validate_message(json.loads(json.dumps(message, ensure_ascii=False).encode())) == OK
    assert len(message["text"].encode("utf-16-le")) <= 2 * 2000
    assert message["unfurl_links"] is message["unfurl_media"] is False
    assert len(message["text"].splitlines()) <= 8
    marked = [message["text"].replace("\n> “", "\n“")]
    for block in message["blocks"]:
        for each in block.get("elements") or [block["text"]]:
            if each["type"] == "mrkdwn":
                assert each["verbatim"]
                marked.append(each["text"])
            else:
                assert not ACTS.search(each["text"])
    for text in marked:
        found = OUR_LINK.findall(text)
        assert len(found) <= len(given_links)
        for address, label in found:
            assert urlsplit(address).hostname == label.lower()
            assert label.lower() in [
                link.split("/")[2].lower()[: len(label)] for link in given_links
            ]
        assert not ACTS.search(html.unescape(OUR_LINK.sub("", text)))
    for name, text in strings(message.get("alert") or message["corroboration"]):
        if name in ("id", "story", "raised_by", "link"):
            assert re.fullmatch(r"[\w%:/.?#&=+,-]*", text, re.ASCII)
        else:
            assert not ACTS.search(text)


def web_links(*links):
    return [link for link in links if link.startswith("http") and "//" in link]


def test_an_alert_reads_well():
    message = alert_message(ALERT)
    link = "<https://social.example/%40ana/1?a=1&amp;b=2|social.example>"
    assert message["text"].splitlines() == [
        "Breaking: quake, lima",
        "1,200 posts by 1 author in 12 min, as of 2024-05-06 12:00 UTC",
        "",
        f"First post · ana · 2024-05-06 11:48 UTC · {link}",
        "> “Quake of 6.1 at 11:48, say AT&amp;T staff”",
        "",
        "Typical post · bluesky",
        "> “Big quake in Lima”",
    ]
    assert [text for _, text in strings(message["blocks"])][2:4] == [
        "“Quake of 6.1 at 11:48, say AT&T staff”",
        f"First post · ana · 2024-05-06 11:48 UTC · {link}",
    ]
    assert message["alert"]["story"] == FIRST.id
    assert message["alert"]["age_secs"] == 720
    assert unquote(message["alert"]["first_post"]["link"]) == FIRST.link


def test_a_bare_alert_quotes_its_one_post_once():
    post = Post("1", "")
    message = alert_message(Alert("1", "1", None, None, 2, 2, (), post, post))
    assert message["text"] == "Breaking: a story\n2 posts by 2 authors\n\nFirst post\n> “”"
    assert validate_message(message) == OK


def test_a_corroboration_names_the_page_and_the_story():
    message = corroboration_message(Corroborated(FIRST.id, ALERT.key_words, PAGE))
    assert message["text"].splitlines() == [
        "Corroborated: quake, lima",
        "14 edits by 6 editors, as of 2024-05-06 12:00 UTC",
        "",
        "Wikipedia page · <https://en.wikipedia.org/wiki/Lima_%28Peru%29|en.wikipedia.org>",
        "> “2024 Lima earthquake”",
    ]
    assert message["corroboration"]["story"] == alert_message(ALERT)["alert"]["story"]


@settings(max_examples=100)
@given(posts, posts, key_words)
@example(LONG, Post("2", "&" * 9000, link="https://good.example@evil.example/"), ("&😀" * 900,))
def test_no_alert_can_ping_format_or_link(first, typical, words):
    alert = Alert(first.id, typical.id, NOON, timedelta(hours=3), 5, 5, words, first, typical)
    check(alert_message(alert), web_links(first.link, typical.link))


@given(hostile, key_words, hostile, links)
def test_no_corroboration_can_ping_format_or_link(story, words, title, link):
    page = Corroboration(title, link, 1, 1, NOON)
    check(corroboration_message(Corroborated(story, tuple(words), page)), web_links(link))


def test_both_reach_the_channel():
    messages = [
        alert_message(ALERT),
        corroboration_message(Corroborated(FIRST.id, ALERT.key_words, PAGE)),
    ]
    with Slack() as slack:
        flow = Flow("alerts")
        flow.read(read_values(messages)).write(write_webhook(slack.url))
        flow.run()
    assert [each | {"id": 0} for each in slack.messages] == [each | {"id": 0} for each in messages]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "header", "text": {"type": "plain_text", "text": "x" * 151}},
        {"type": "header", "text": {"type": "mrkdwn", "text": "x"}},
        {"type": "section", "text": {"type": "plain_text", "text": ""}},
        {"type": "section", "text": {"type": "plain_text", "text": "x", "verbatim": True}},
        {"type": "context", "elements": []},
    ],
)
def test_the_mock_server_refuses_what_slack_does(block):
    assert validate_message({"text": "x", "blocks": [block]}).body == "invalid_blocks"


def test_the_module_imports_no_heavy_packages():
    code = """
import sys, rainband.connectors.posts
before = set(sys.modules)
import rainband.apps.stories.slack, rainband.connectors.webhook
print(*sys.modules.keys() - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "rainband.apps.stories.slack" in loaded
    assert not {"httpx", "numba", "numpy", "polars"} & set(loaded)
