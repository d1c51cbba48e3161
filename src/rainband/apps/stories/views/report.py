"""Renders stories and their timelines as one self-contained HTML page, with no scripts."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from rainband.apps.stories.results import Alert, RunSummary, Story
from rainband.connectors.posts.post import Post, seconds_of
from rainband.core.terminal import printable, shortened

_SHOWN_CHARACTERS = 1000
_ORDER = "Stories are in order of score, which grows with original posts in unusual words."
_WEB_ADDRESS = re.compile(r"https?://[^/?#@\\\s]+(?:[/?#]\S*)?", re.IGNORECASE)
"""Has no user part, with which a link could pose as another site."""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def explanation(story: Story) -> str:
    score = f"{story.score:,.0f}" if story.score >= 1 else f"{story.score:.2g}"
    return f"{story.kind.capitalize()}, score {score}. {story.reason}"


def report_page(summary: RunSummary) -> str:
    """Return the HTML. It is built as a tree, so that no text in a post can become markup."""
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", "Stories")
    _add(head, "style", files(__package__).joinpath("report.css").read_text("utf-8"))
    _add(body, "h1", f"Stories {summary.scope}".strip())
    _add(body, "small", f"Posts read: {summary.posts:,}. Times are in UTC. {_ORDER}")
    if summary.note or not summary.stories:
        _add(body, "p", summary.note or "There are no stories to show.")
    for story in summary.stories:
        if story.period and story.rank == 1:
            _add(body, "h2", f"From {story.period:%A %Y-%m-%d}", {"class": "period"})
        _add_story(SubElement(body, "article"), story)
    if summary.alerts:
        _add_alerts(SubElement(body, "section"), summary.alerts)
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _add_story(card: Element, story: Story) -> None:
    _add(card, "h2", f"{story.rank}. {', '.join(story.key_words)}")
    _add(card, "p", explanation(story), {"class": "reason"})
    totals = f"Posts: {story.size:,} · Authors: {story.authors:,}"
    totals += f" · Authors in its busiest hour: {story.growth:,.0f} " if story.peak_time else " "
    figures = _add(card, "p", totals, {"class": "figures"})
    if story.alert_time:
        _add(figures, "span", f"· Alert {_format_time(story.alert_time)}", {"class": "alert"})
    if burst := story.corroboration:
        _add(card, "p", f"Wikipedia: {burst.edits} edits to {burst.title}", {"class": "figures"})
    _add_chart(card, story)
    _add_post(card, "First", story.first_post)
    if story.typical_post.text != story.first_post.text:
        _add_post(card, "Typical", story.typical_post)
    timeline = SubElement(card, "details")
    _add(timeline, "summary", f"Timeline: {len(story.timeline)} of {story.size:,} posts")
    for size, post in story.timeline:
        _add_post(timeline, f"Post {size:,}", post)


def _add_chart(card: Element, story: Story) -> None:
    """Plot the cumulative number of posts against time."""
    sizes, posts = zip(*story.timeline, strict=True)
    timed = zip(seconds_of(posts), sizes, posts, strict=True)
    points = [(secs, size) for secs, size, post in timed if post.time]
    if story.latest_time:
        points.append((story.latest_time.timestamp(), story.size))
    times = sorted(secs for secs, _ in points)
    if not times or times[0] == times[-1]:
        return

    def x_of(secs: float) -> str:
        return f"{100 * (secs - times[0]) / (times[-1] - times[0]):.2f}"

    curve = " ".join(
        f"{x_of(secs)},{100 - 100 * size / story.size:.2f}"
        for secs, (_, size) in zip(times, points, strict=True)
    )
    figure = SubElement(card, "figure")
    chart = SubElement(figure, "svg", viewBox="0 0 100 100", preserveAspectRatio="none", role="img")
    _add(chart, "title", f"Posts so far, rising to {story.size:,}")
    SubElement(chart, "polygon", points=f"0,100 {curve} 100,100")
    SubElement(chart, "polyline", points=curve)
    if story.alert_time and times[0] <= (raised := story.alert_time.timestamp()) <= times[-1]:
        SubElement(chart, "line", x1=x_of(raised), x2=x_of(raised), y1="0", y2="100")
    caption = SubElement(figure, "figcaption")
    began, ended = (
        _format_time(datetime.fromtimestamp(secs, UTC)) for secs in (times[0], times[-1])
    )
    for text in (began, f"Posts so far, from 0 to {story.size:,}", ended):
        _add(caption, "span", text)


def _add_post(parent: Element, label: str, post: Post) -> None:
    quote = SubElement(parent, "blockquote")
    source = " · ".join(filter(None, [label, _format_time(post.time), post.author]))
    if (link := post.link) and link.isprintable() and _WEB_ADDRESS.fullmatch(link):
        _add(_add(quote, "small", f"{source} · "), "a", link, {"href": link, "rel": "noreferrer"})
    else:
        _add(quote, "small", f"{source} · {link or f'id {post.id}'}")
    text = shortened(post.text, _SHOWN_CHARACTERS)
    _add(quote, "p", text.replace("\r", ""), {"dir": "auto"})


def _add_alerts(card: Element, alerts: Sequence[Alert]) -> None:
    """List the alerts without their posts, which may have been deleted since."""
    _add(card, "h2", "Alerts, latest first")
    listing = SubElement(card, "ul")
    for alert in reversed(alerts):
        entry = SubElement(listing, "li")
        facts = [
            _format_time(alert.time),
            f"{alert.authors:,} authors",
            f"strength {alert.strength:.1f}",
        ]
        facts.append(f"event {alert.event}")
        _add(entry, "p", "Update: " * alert.is_update + ", ".join(alert.key_words))
        _add(entry, "small", " · ".join(filter(None, facts)))


def _add(parent: Element, tag: str, text: str, attributes: dict[str, str] | None = None) -> Element:
    child = SubElement(parent, tag, attributes or {})
    child.text = printable(text)
    return child


def _utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _format_time(time: datetime | None) -> str:
    return f"{_utc(time):%Y-%m-%d %H:%M}" if time else ""
