"""The `rainband` command. Commands import what they need when they run, so help is quick."""

import io
import sys
from typing import NoReturn

import click

from rainband.cli.call import call
from rainband.cli.campaigns import campaigns
from rainband.cli.evaluate import evaluate
from rainband.cli.retry import retry
from rainband.cli.run import run
from rainband.cli.sample import sample
from rainband.cli.stories import stories
from rainband.cli.storm import STORM_COMMANDS, submit, ui
from rainband.cli.terminal import ExitStatus, log_to_stderr, print_stderr
from rainband.cli.yarn import yarn
from rainband.core.errors import OutputClosedError, RainbandError, UsageError
from rainband.core.terminal import discard_output


@click.group(
    commands=[
        stories,
        evaluate,
        campaigns,
        sample,
        run,
        retry,
        submit,
        ui,
        call,
        *STORM_COMMANDS,
        yarn,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rainband")
def rainband() -> None:
    """Real-time stream processing with Apache Storm's model."""


def main() -> NoReturn:
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # Whatever the code page is.
    sys.exit(_dispatch())


def _dispatch() -> int:
    try:
        return rainband(prog_name="rainband", standalone_mode=False) or ExitStatus.OK
    except click.exceptions.NoArgsIsHelpError as error:
        print_stderr(error.format_message())
        return ExitStatus.USAGE_ERROR
    except click.ClickException as error:
        print_stderr(f"Error: {error.format_message()}")
        return ExitStatus.USAGE_ERROR
    except OutputClosedError:
        discard_output()
        return ExitStatus.FAILED
    except RainbandError as error:
        print_stderr(f"Error: {error}")
        return ExitStatus.USAGE_ERROR if isinstance(error, UsageError) else ExitStatus.FAILED
    except click.Abort:
        return ExitStatus.INTERRUPTED
