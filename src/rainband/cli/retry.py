"""`rainband retry`: replays a topology's dead letters."""

from typing import Any

import click

from rainband.cli.options import config_option
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.terminal import count_of


@click.command()
@click.argument("file", metavar="FILE.py[:NAME]")
@click.argument("dead_letter_file", metavar="DEAD_LETTERS")
@config_option
@click.option(
    "--dead-letters",
    metavar="FILE",
    help="Append the tuples that still fail to this file.  "
    "[default: DEAD_LETTERS, with the suffix .again.jsonl]",
)
def retry(file: str, dead_letter_file: str, **options: Any) -> ExitStatus:
    """Replay dead letters to the bolts that failed on them.

    FILE.py defines the topology, and DEAD_LETTERS is the file that an earlier run wrote. That file
    is not changed. The exit status is 1 if any tuple still fails.
    """
    from rainband.engines.loader import load_topology
    from rainband.engines.local.retry import retry

    outcome = retry(load_topology(file).topology, dead_letter_file, **options)
    print_stderr(f"Replayed {count_of(outcome.fed, 'tuple')}.")
    if not outcome.dead_letters:
        return ExitStatus.OK
    print_stderr(f"{count_of(outcome.dead_letters, 'dead letter')} in {outcome.dead_letter_file}")
    return ExitStatus.FAILED
