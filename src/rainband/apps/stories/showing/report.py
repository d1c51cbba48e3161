"""Stories and their timelines as one web page, which has no script and loads nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from rainband.apps.stories.results import Alert, Story
from rainband.connectors.posts.post import Post, seconds_of
from rainband.core.printing import printable, shortened

_SHOWN_CHARACTERS = 1000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def report_page(stories: Sequence[Story], alerts: Sequence[Alert], posts: int) -> str:
    """The page is built as a tree, so nothing in a post can become markup."""
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", "Stories")
    _add(head, "style", files(__package__).joinpath("report.css").read_text("utf-8"))
    _add(body, "h1", "Stories")
    _add(body, "small", f"Posts read: {posts:,}. Times are in UTC.")
    if not stories:
        _add(body, "p", "There are no stories to show.")
    alert_of = {alert.story: alert for alert in alerts}
    for rank, story in enumerate(stories, 1):
        _add_story(SubElement(body, "article"), rank, story, alert_of.get(story.id))
    if alerts:
        _add_alerts(SubElement(body, "section"), alerts)
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _add_story(card: Element, rank: int, story: Story, alert: Alert | None) -> None:
    _add(card, "h2", f"{rank}. {', '.join(story.key_words)}")
    totals = f"Posts: {story.size:,} · Authors: {story.authors:,} · Growth: {story.growth:,.0f}"
    figures = _add(card, "p", f"{totals} ", {"class": "figures"})
    if alert:
        when = _when(alert.time) or f"with post {alert.size:,}"
        _add(figures, "span", f"· Alert {when}", {"class": "alert"})
    if burst := story.corroboration:
        _add(card, "p", f"Wikipedia: {burst.edits} edits to {burst.title}", {"class": "figures"})
    _add_chart(card, story, alert)
    _add_post(card, "First", story.first_post)
    if story.typical_post.text != story.first_post.text:
        _add_post(card, "Typical", story.typical_post)
    timeline = SubElement(card, "details")
    _add(timeline, "summary", f"Timeline: {len(story.timeline)} of {story.size:,} posts")
    for size, post in story.timeline:
        _add_post(timeline, f"Post {size:,}", post)


def _add_chart(card: Element, story: Story, alert: Alert | None) -> None:
    """The number of posts so far, against time. It begins at the first post, not at a stray."""
    sizes, posts = zip(*story.timeline, strict=True)
    skipped = posts.index(story.first_post)
    timed = zip(seconds_of(posts), sizes, posts, strict=True)
    points = [(secs, size) for secs, size, post in list(timed)[skipped:] if post.time]
    if story.latest_time:
        points.append((story.latest_time.timestamp(), story.size))
    times = sorted(secs for secs, _ in points)
    if not times or times[0] == times[-1]:
        return

    def across(secs: float) -> str:
        return f"{100 * (secs - times[0]) / (times[-1] - times[0]):.2f}"

    curve = " ".join(
        f"{across(secs)},{100 - 100 * size / story.size:.2f}"
        for secs, (_, size) in zip(times, points, strict=True)
    )
    figure = SubElement(card, "figure")
    chart = SubElement(figure, "svg", viewBox="0 0 100 100", preserveAspectRatio="none", role="img")
    _add(chart, "title", f"Posts so far, rising to {story.size:,}")
    SubElement(chart, "polygon", points=f"0,100 {curve} 100,100")
    SubElement(chart, "polyline", points=curve)
    if alert and alert.time and times[0] <= (raised := _utc(alert.time).timestamp()) <= times[-1]:
        SubElement(chart, "line", x1=across(raised), x2=across(raised), y1="0", y2="100")
    caption = SubElement(figure, "figcaption")
    for secs in (times[0], times[-1]):
        _add(caption, "span", _when(datetime.fromtimestamp(secs, UTC)))


def _add_post(parent: Element, label: str, post: Post) -> None:
    quote = SubElement(parent, "blockquote")
    source = [label, _when(post.time), post.author, post.link or f"id {post.id}"]
    _add(quote, "small", " · ".join(filter(None, source)))
    text = shortened(post.text, _SHOWN_CHARACTERS)
    _add(quote, "p", text.replace("\r", ""), {"dir": "auto"})


def _add_alerts(card: Element, alerts: Sequence[Alert]) -> None:
    """Their posts are left out, since those may have been deleted since."""
    _add(card, "h2", "Alerts, latest first")
    listing = SubElement(card, "ul")
    for alert in reversed(alerts):
        entry = SubElement(listing, "li")
        facts = [_when(alert.time), f"{alert.authors:,} authors", f"story {alert.story}"]
        _add(entry, "p", ", ".join(alert.key_words))
        _add(entry, "small", " · ".join(filter(None, facts)))


def _add(parent: Element, tag: str, text: str, attributes: dict[str, str] | None = None) -> Element:
    child = SubElement(parent, tag, attributes or {})
    child.text = printable(text)
    return child


def _utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _when(time: datetime | None) -> str:
    return f"{_utc(time):%Y-%m-%d %H:%M}" if time else ""
