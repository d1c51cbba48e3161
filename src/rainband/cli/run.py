"""`rainband run`."""

import json
from pathlib import Path
from typing import Any

import click

import rainband
from rainband.cli.terminal import ExitStatus
from rainband.core.loading import load_topology


def _parse_options(_: object, __: object, options: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise click.BadParameter(f"write {key}=VALUE.")
        try:
            config[key] = json.loads(value)
        except ValueError:
            config[key] = {"True": True, "False": False, "None": None}.get(value, value)
    return config


config_option = click.option(
    "-o",
    "--option",
    "config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_options,
    help="A setting on top of the topology's config. VALUE is JSON, or else text.",
)


workers_option = click.option(
    "--workers", default=1, metavar="N", help="How many processes share the work.  [default: 1]"
)
state_option = click.option(
    "--state",
    metavar="DIR|URL",
    help="A folder or redis://HOST:PORT. A flow is checkpointed there, and resumes from it.",
)
dead_letters_option = click.option(
    "--dead-letters",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where records that keep failing are added.  [default: NAME.dead-letters.jsonl]",
)


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@workers_option
@state_option
@config_option
@dead_letters_option
def run(file: str, **options: Any) -> ExitStatus:
    """Run a topology or flow on the embedded engine."""
    return ExitStatus.of(rainband.run(load_topology(file).topology, **options))
