"""The options that several commands share."""

import codecs
import json
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _check_encoding(_: object, __: object, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter("use one that Python knows, such as cp1252 or utf-16.") from None
    return codecs.lookup(name).name


def parse_settings(_: object, __: object, options: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for option in options:
        key, equals, value = option.partition("=")
        if not equals:
            raise click.BadParameter("write it as KEY=VALUE.")
        try:
            config[key] = json.loads(value)
        except ValueError:
            config[key] = {"True": True, "False": False, "None": None}.get(value, value)
    return config


def check_jsonl_name(_: object, __: object, name: str | None) -> str | None:
    if name not in (None, "-") and not str(name).lower().endswith((".jsonl", ".ndjson")):
        raise click.BadParameter("end the name in .jsonl, or use - for standard output.")
    return name


def split_lists(_: object, __: object, lists: tuple[str, ...]) -> list[str]:
    return [each.strip() for listed in lists for each in listed.split(",") if each.strip()]


def option_group(name: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """The command receives their values as one dict, under this name."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_group(**given: Any) -> Any:
            group = {key: given.pop(key) for key in options}
            return command(**{name: group}, **given)

        for option in reversed(list(options.values())):
            with_group = option(with_group)
        return with_group

    return decorate


def column_options(*roles: str) -> Callable[[F], F]:
    """The command receives each as `ROLE_column`."""

    def decorate(command: F) -> F:
        for role in reversed(roles):
            help_ = f"The column or a.b path of the {role}."
            click.option(f"--{role}-column", metavar="NAME", help=help_)(command)
        return command

    return decorate


config_option = click.option(
    "-o",
    "--option",
    "config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A setting on top of the topology's config. VALUE is JSON, or else text.",
)
kafka_option = click.option(
    "--kafka-option",
    "kafka_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A setting of librdkafka's. The value env:NAME is read from that variable.",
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
    metavar="FILE",
    help="Where records that keep failing are added.  [default: NAME.dead-letters.jsonl]",
)
encoding_option = click.option(
    "--encoding", default="utf-8", metavar="NAME", callback=_check_encoding, show_default=True
)
day_first_option = click.option(
    "--day-first/--month-first",
    default=None,
    help="How to read 03/04/2024, if the file's other dates do not tell.",
)
