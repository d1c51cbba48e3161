"""The options of `rainband stories` that are about live feeds."""

import click

from rainband.cli.options import check_jsonl_name, kafka_option, option_group, split_lists


def _check_corroboration(_: object, __: object, spec: str | None) -> str | None:
    if spec is not None and spec.partition(":")[0] != "wikipedia":
        raise click.BadParameter("use wikipedia, or wikipedia:URL for another stream of its edits.")
    return spec


_OPTIONS = {
    "languages": click.option(
        "--language",
        "languages",
        multiple=True,
        metavar="CODE,...",
        callback=split_lists,
        help="Drop the posts that declare only other languages.",
    ),
    "record": click.option(
        "--record",
        metavar="FILE.jsonl",
        callback=check_jsonl_name,
        help="Add all that the feeds bring to a file, which can be an input later.",
    ),
    "replay_speed": click.option(
        "--replay-speed",
        type=click.FloatRange(0, 1e9, min_open=True),
        metavar="N",
        help="Play the files as a feed, at N times their own pace.",
    ),
    "corroborate": click.option(
        "--corroborate",
        metavar="wikipedia",
        callback=_check_corroboration,
        help="Mark and promote a story when edits burst on a page about it.",
    ),
    "webhook": click.option(
        "--webhook",
        metavar="URL|env:NAME",
        help="Also send each alert to Slack, or to a receiver of its form.",
    ),
    "kafka_options": kafka_option,
}
live_options = option_group("live", _OPTIONS)
