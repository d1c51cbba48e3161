"""`rainband retry`."""

from typing import Any

import click

from rainband.cli.options import config_option
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import count_of


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@click.argument("letters")
@config_option
@click.option(
    "--dead-letters",
    metavar="FILE",
    help="Where those that still fail are added.  [default: LETTERS, ending .again.jsonl]",
)
def retry(file: str, letters: str, **options: Any) -> ExitStatus:
    """Feed a topology's dead letters to the bolts that failed on them."""
    from rainband.engines.loader import load_topology
    from rainband.engines.local.retry import retry

    outcome = retry(load_topology(file).topology, letters, **options)
    print_stderr(f"Fed in {count_of(outcome.fed, 'tuple')}.")
    if not outcome.dead_letters:
        return ExitStatus.OK
    print_stderr(f"{count_of(outcome.dead_letters, 'dead letter')} in {outcome.dead_letter_file}")
    return ExitStatus.FAILED
