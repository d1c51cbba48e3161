import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from click.testing import CliRunner

from benchmarks.__main__ import main, record
from benchmarks.catalogue import BENCHMARKS, CHARTS, Benchmark
from benchmarks.synthetic import write_workload
from benchmarks.tables import read_tables, show_table

ROOT = Path(__file__).parents[1]
PAGE = """\
<!-- figures: campaigns -->
| | Seconds |
|---|---|
{}
<!-- figures: latency -->
| | Median ms |
|---|---|
| `cat` | 0.15 |
"""


def test_a_table_replaces_only_its_own_figures_and_chart(tmp_path, capsys):
    (page := tmp_path / "performance.md").write_text(PAGE.format("| Old | 1 |\n"))
    show_table("campaigns", [{"": "A <peer>", "Seconds": "1,000.0"}])
    print("| Another | table |")
    show_table("campaigns", [{"": "`rainband`", "Seconds": "250.0"}])

    record(read_tables(capsys.readouterr().out), tmp_path)

    assert page.read_text() == PAGE.format("| A <peer> | 1,000.0 |\n| `rainband` | 250.0 |\n")
    (chart,) = tmp_path.glob("charts/*")
    bars = ElementTree.parse(chart).findall("{*}path")
    peer, ours = (float(bar.get("d").partition("h")[2]) for bar in bars)
    assert round(peer / ours, 2) == 4


def test_the_manual_shows_every_chart_with_the_figures_of_its_table():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    tables = read_tables(manual)
    charts = {chart.stem: chart.read_text("utf-8") for chart in ROOT.glob("docs/charts/*.svg")}
    assert charts == {name: chart.draw(tables[name]) for name, chart in CHARTS.items()}
    assert [name for name in charts if f"(charts/{name}.svg)" not in manual] == []


def test_the_catalogue_has_every_benchmark():
    modules = (ROOT / "benchmarks").glob("[!_]*.py")
    runnable = {each.stem for each in modules if "def main(" in each.read_text("utf-8")}
    assert {line.split()[0] for each in BENCHMARKS.values() for line in each.commands} == runnable


def test_a_missing_peer_is_noticed_before_anything_runs(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--data", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--peer" in done.stderr


def test_missing_data_is_noticed_and_the_benchmarks_that_need_none_are_named(tmp_path):
    result = CliRunner().invoke(main, ["events", "--data", str(tmp_path / "absent")])
    assert result.exit_code == 2
    assert "word-count" in result.stderr


def test_a_benchmark_that_prints_no_table_has_failed(monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "latency", Benchmark(["latency --help"], ""))
    result = CliRunner().invoke(main, ["latency"])
    assert result.exit_code == 1
    assert "These failed: latency" in result.output


def test_a_generated_workload_has_the_right_answers(tmp_path):
    write_workload(tmp_path, scale=0.005)
    words = (tmp_path / "words.txt").read_text().split()
    assert json.loads((tmp_path / "words.json").read_text()) == Counter(words)
    rows = [tuple(line.split()) for line in (tmp_path / "clicks.txt").read_text().splitlines()]
    impressions = Counter(campaign for _, campaign, _, _ in rows)
    clicks = Counter(campaign for _, campaign, _, click in set(rows) if click == "true")
    assert len(set(rows)) < len(rows)
    assert json.loads((tmp_path / "clicks.json").read_text()) == {
        campaign: [clicks[campaign], count] for campaign, count in impressions.items()
    }
