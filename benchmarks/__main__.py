"""Rerun the benchmarks, or those named, and put their figures and charts in the manual.

A table replaces the one under the comment `<!-- figures: NAME -->` in docs/, and its chart, if it
has one, is drawn as docs/charts/NAME.svg. A benchmark that prints no table has failed, and
one that fails changes nothing.
"""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from benchmarks.catalogue import BENCHMARKS, CHARTS
from benchmarks.synthetic import write_workload
from benchmarks.tables import Row, read_tables, with_tables

_ROOT = Path(__file__).resolve().parents[1]
_BUILD = _ROOT / "build"


@click.command(help=__doc__, epilog=f"The benchmarks are {', '.join(BENCHMARKS)}.")
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)), metavar="[NAME]...")
@click.option(
    "--data",
    envvar="RAINBAND_DATA",
    show_envvar=True,
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The folder of data sets, which the benchmarks of stories need.",
)
@click.option(
    "--peer",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The binary of medialab/stories, which `stories` needs.",
)
@click.option("--short", is_flag=True, help="Try small inputs, on a copy of docs/ in build/.")
def main(names: Sequence[str], data: Path | None, peer: Path | None, short: bool) -> None:
    commands = {
        name: [BENCHMARKS[name].short_command] if short else BENCHMARKS[name].commands
        for name in names or BENCHMARKS
    }
    if not peer and "{peer}" in str(commands):
        raise click.UsageError("`stories` needs --peer: give that, or name other benchmarks.")
    needing_data = [name for name, lines in commands.items() if "{data}" in str(lines)]
    if needing_data and not (data and data.exists()):
        others = " ".join(name for name in BENCHMARKS if "{data}" not in str(BENCHMARKS[name]))
        raise click.UsageError(
            f"`{needing_data[0]}` needs real posts: give their folder as --data, or name only "
            f"benchmarks that generate their input ({others})."
        )
    inputs = {"data": data, "peer": peer}
    for key, scale in {"workload": 1, "large_workload": 10}.items():
        if f"{{{key}}}" in str(commands):
            inputs[key] = _workload(scale / 100 if short else scale)
    docs = _ROOT / "docs"
    if short:
        docs = shutil.copytree(docs, _BUILD / "docs", dirs_exist_ok=True)

    failed = []
    for name, lines in commands.items():
        try:
            said = [_run(line, inputs, BENCHMARKS[name].server) for line in lines]
        except subprocess.CalledProcessError:
            said = []
        if tables := read_tables("".join(said)):
            record(tables, docs)
        else:
            failed.append(name)
    if failed:
        sys.exit(f"These failed: {' '.join(failed)}")


def record(tables: Mapping[str, Sequence[Row]], docs: Path) -> None:
    for page in sorted(docs.glob("*.md")):
        text = page.read_text("utf-8")
        if tables.keys() & read_tables(text).keys():
            _write(page, with_tables(text, tables))
    for name in sorted(tables.keys() & CHARTS.keys()):
        _write(docs / "charts" / f"{name}.svg", CHARTS[name].draw(tables[name]))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, "utf-8")
    click.echo(f"Wrote {path}", err=True)


def _workload(scale: float) -> Path:
    """Return the folder of generated inputs. It is kept, since a large one takes a minute."""
    folder = _BUILD / f"workload-{scale:g}"
    if not folder.exists():
        draft = _BUILD / "workload-draft"
        write_workload(draft, scale)
        draft.rename(folder)
    return folder


def _run(line: str, inputs: Mapping[str, object], server: str | None) -> str:
    """Run a benchmark, and return its output, which is also shown as it arrives."""
    words = [word.format_map(inputs) for word in f"benchmarks.{line}".split()]
    click.echo(f"python -m {' '.join(words)}", err=True)
    command = [sys.executable, "-m", f"servers.{server}"] * bool(server) + [
        sys.executable,
        "-m",
        *words,
    ]
    said = ""
    with subprocess.Popen(command, cwd=_ROOT, stdout=subprocess.PIPE, text=True) as process:
        for text in process.stdout or ():
            click.echo(text, nl=False)
            said += text
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return said


if __name__ == "__main__":
    main()
