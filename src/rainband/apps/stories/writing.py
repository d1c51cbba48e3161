"""The sinks of the stories flow, as its options ask for them."""

from operator import attrgetter
from pathlib import Path

from rainband.apps.stories import slack, tables
from rainband.apps.stories.options import Options
from rainband.apps.stories.results import News, Verdict
from rainband.apps.stories.showing import sinks
from rainband.connectors import write_jsonl, write_webhook
from rainband.connectors.environment import secret_or_itself
from rainband.connectors.feeds import record_row
from rainband.connectors.files.structs import write_structs
from rainband.connectors.files.writers import write_live_jsonl
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT
from rainband.connectors.posts.page import Page
from rainband.core.places import locate
from rainband.flow import DataStream


def write_recording(pages: DataStream[Page], path: str) -> None:
    pages.flat_map(attrgetter("events")).map(record_row).write(write_jsonl(path), name="record")


def write_news(news: DataStream[News], options: Options) -> None:
    if out := options.out:
        rows = news.map(attrgetter("verdicts"))
        rows.write(write_structs(out, Verdict), name=f"rows-{Path(out).suffix[1:].lower()}")
    _write_alerts(news, options)
    summaries = news.flat_map(attrgetter("summaries"))
    if options.report:
        summaries.write(sinks.write_report(locate(options.report)), name="report")
    if options.stories:
        listings = news.flat_map(attrgetter("listings"))
        listings.write(sinks.write_stories(options.stories), name="stories")
    if options.prints and options.top:
        outputs = options.out, options.alerts, options.stories, options.live.record
        on_stderr = STANDARD_OUTPUT in outputs
        shown = sinks.show_summary(on_stderr=on_stderr, with_feeds=options.is_live)
        summaries.write(shown, name="show-stories")


def _write_alerts(news: DataStream[News], options: Options) -> None:
    alerts = news.flat_map(attrgetter("alerts"))
    if (path := options.alerts) and tables.is_json(path):
        name = "alerts-" if path == STANDARD_OUTPUT else "alerts-jsonl"
        alerts.map(tables.alert_row).write(write_live_jsonl(path), name=name)
    elif path:
        rows = news.map(lambda each: list(map(tables.flat_alert, each.alerts)))
        name = f"alerts-{Path(path).suffix[1:].lower()}"
        rows.write(write_structs(path, tables.FlatAlert), name=name)
    if options.prints:
        alerts.write(sinks.show_alerts(), name="show-alerts")
    if options.prints and options.live.corroborate:
        news.flat_map(attrgetter("corroborated")).write(
            sinks.show_corroborated(), name="show-marks"
        )
    if url := options.live.webhook:
        news.flat_map(_messages).write(write_webhook(secret_or_itself(url)), name="webhook")


def _messages(news: News) -> list[slack.Message]:
    return [
        *map(slack.alert_message, news.alerts),
        *map(slack.corroboration_message, news.corroborated),
    ]
