import csv
import gzip
import json
import random
import re
import signal
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import Flow, UsageError, call
from rainband.apps.campaigns import Columns, read_impressions, score_campaigns, score_windows
from rainband.connectors import Reading, write_list
from tests.engines.support import RAINBAND, wait_until

ROWS = [
    ("ann", "spring10", "tea", True),
    ("ann", "spring10", "tea", True),
    ("ann", "spring10", "jam", True),
    ("ann", "spring9", "tea", True),
    ("bob", "spring9", "tea", False),
    ("bob", "007", "tea", False),
    ("an", "spring10", "ntea", True),
]
SCORES = [("007", 0, 1, 0.0), ("spring10", 3, 4, 0.75), ("spring9", 1, 2, 0.5)]
NAMES = ["cookie", "campaign", "product", "click"]
ODDITIES = st.sampled_from(",; \t\r\n\xa0é")
NOON = datetime(2024, 3, 4, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(separator=" ", true="true", false="false", header=(), end="\n", rows=ROWS):
    body = [(*row[:3], true if row[3] else false) for row in rows]
    return "".join(separator.join(row) + end for row in [*([header] if header else []), *body])


def objects(names=NAMES):
    return [dict(zip(names, row, strict=True)) for row in ROWS]


def scores_of(
    path, content=None, *, columns=None, score=score_campaigns, dead_letters=0, config=None
):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    flow, rows = Flow("test"), []
    score(flow.read(read_impressions(path, columns=columns))).write(write_list(rows))
    assert flow.run(config=config).dead_letters == dead_letters
    return rows


@pytest.mark.parametrize(
    "content",
    [
        lines(),
        lines(end="\r\n").rstrip(),
        lines(end="\r"),
        lines(",", header=NAMES, end="\n\r").rstrip(),
        lines(",", header=NAMES).replace("ann,", "ann\xa0,", 1),
        lines("  ", end=" \n\n"),
        lines("\t", "TRUE", "FALSE"),
        lines(",", "1", "0"),
        lines(header=NAMES),
        gzip.compress(lines().encode(), mtime=0),  # Test ids must be the same in every process.
        lines(",", header=NAMES),
        lines(", ", "Yes", "No", NAMES),
        lines('","', "T", "F", NAMES, '"\n"').join('" ').removesuffix('" '),
        lines(",", "1.0", "", ["User ID", "campaign_id", "SKU", "Clicked"]),
        "\ufeffClicks for March\n\n" + lines(";", "WAHR", "FALSCH", NAMES, "\r\n;;;\r\n"),
        lines(",", header=NAMES, rows=ROWS[:5]) + lines(",", header=NAMES, rows=ROWS[5:]),
        "\n".join(map(json.dumps, objects())),
        json.dumps(objects(["userId", "Campaign", "item", "is_click"]), indent=2),
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    assert scores_of(tmp_path / "clicks", content) == SCORES


def test_parquet_and_named_columns(tmp_path):
    pl.DataFrame(objects("abcd")).write_parquet(tmp_path / "clicks")
    assert scores_of(tmp_path / "clicks", columns=Columns(*"abcd")) == SCORES
    nested = "\n".join(json.dumps({"ad": row}) for row in objects())
    assert (
        scores_of(tmp_path / "clicks", nested, columns=Columns(*(f"ad.{n}" for n in NAMES)))
        == SCORES
    )


def test_an_id_is_one_id_however_json_spells_it(tmp_path):
    rows = [dict(zip(NAMES, [item, item, None, 1], strict=True)) for item in (7, 7.0, "7")]
    assert scores_of(tmp_path / "clicks", json.dumps(rows)) == [("7", 1, 3, 1 / 3)]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (lines(",", header=["ip", *NAMES[1:]]), None, "no cookie column among .'ip'"),
        (lines(",", header=list("abcd")), None, "no cookie column"),
        (lines(" ", header=[*NAMES[:3], "installed"]), None, "no click column"),
        (lines(",", header=NAMES), Columns(product="app"), "no column 'app'"),
        (json.dumps(objects("abcd")), None, "no cookie column"),
        ("user,uid,campaign,product,click\n", None, "both 'user' and 'uid'"),
        (lines(), Columns(campaign="channel"), "no header"),
        (lines(), Columns(is_timed=True), "no header"),
        (lines(",", header=NAMES), Columns(is_timed=True), "no time column"),
    ],
)
def test_a_missing_column_is_never_guessed(tmp_path, content, columns, message):
    with pytest.raises(UsageError, match=message) as error:
        scores_of(tmp_path / "clicks", content, columns=columns)
    assert " --" not in str(error.value)  # There is no command line here.


def test_bad_rows_are_dead_letters(tmp_path):
    bad = b"ann spring9 tea\nann spring9 tea maybe\nann spring9 tea true true\n"
    bad += b"\xc3\xa9\xff a b true\n"
    assert scores_of(tmp_path / "clicks", lines().encode() + bad, dead_letters=4) == SCORES


@given(st.sampled_from(", "), st.lists(st.tuples(st.integers(0, 99), ODDITIES), max_size=3))
def test_rows_are_read_alike_in_blocks_of_any_length(tmp_path_factory, separator, insertions):
    def rows(length):
        source = read_impressions(path)
        chunks = source.read(Reading(None, length))
        dfs = [source.decode(item.records, lambda *_: None) for item in chunks if item.length]
        return [row for df in dfs for row in df.rows()]

    body, path = lines(separator), tmp_path_factory.mktemp("fuzz") / "clicks"
    for at, oddity in insertions:
        body = body[:at] + oddity + body[at:]
    path.write_bytes(f"{separator.join(NAMES)}\n{body}".encode())
    assert rows(1) == rows(1000)


def timed(spell):
    times = [NOON + timedelta(minutes=minutes) for minutes in (61, 0, 1, 2, 3, 59, 4)]
    rows = (",".join([spell(time), *map(str, row)]) for time, row in zip(times, ROWS, strict=True))
    return "\n".join(["time,cookie,campaign,product,click", *rows])


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize(
    "spell",
    [
        datetime.isoformat,
        lambda time: f"{time:%Y-%m-%d %H:%M}",
        lambda time: f"{time + timedelta(hours=2):%Y-%m-%dT%H:%M:%S}+02:00",
        lambda time: f"{time:%d.%m.%Y %H:%M}",
        lambda time: f"{time.timestamp() * 1000:.0f}",
    ],
)
def test_each_window_has_its_own_clicks(tmp_path, spell, approximate):
    rows = scores_of(
        tmp_path / "clicks.csv",
        timed(spell),
        columns=Columns(is_timed=True),
        score=lambda stream: score_windows(stream, "1h", approximate=approximate),
    )
    one, two = NOON + timedelta(hours=1), NOON + timedelta(hours=2)
    assert rows == [
        (NOON, one, "007", 0, 1, 0.0),
        (NOON, one, "spring10", 3, 3, 1.0),
        (NOON, one, "spring9", 1, 2, 0.5),
        (one, two, "spring10", 1, 1, 1.0),
    ]


def test_an_ambiguous_date_is_not_guessed(tmp_path, rainband):
    (tmp_path / "clicks.csv").write_text(timed(lambda time: f"{time:%d/%m/%Y %H:%M}"))
    assert "--day-first" in rainband("campaigns", "clicks.csv", "--window=1w", status=2).stderr
    assert (
        "2024-03-04 00:00"
        in rainband("campaigns", "clicks.csv", "--window=1w", "--day-first").stdout
    )


@pytest.mark.parametrize("name", ["clicks.csv", "quoted.csv", "clicks.ndjson", "clicks.parquet"])
def test_a_date_and_a_time_of_day_make_one_time(tmp_path, name):
    times = [NOON, NOON + timedelta(hours=27)]
    table = pl.DataFrame(objects()[:2]).with_columns(
        Date=pl.Series(times).dt.date(), Time=pl.Series(times).dt.time()
    )
    options = {"quote_style": "always"} if "quoted" in name else {}
    getattr(table, f"write_{name.partition('.')[2]}")(tmp_path / name, **options)
    rows = scores_of(
        tmp_path / name,
        columns=Columns(is_timed=True),
        score=lambda stream: score_windows(stream, "1h"),
    )
    assert [row.start for row in rows] == times


def test_a_state_refuses_other_columns(tmp_path, rainband):
    (tmp_path / "clicks.csv").write_text(lines(",", header=NAMES))
    command = "campaigns", "clicks.csv", "--state=state"
    assert "'nope'" in rainband(*command, "--campaign-column=nope", status=2).stderr
    rainband(*command)
    error = rainband(*command, "--campaign-column=product", status=2).stderr
    assert "made with --campaign-column" in error


def test_estimates_keep_to_their_stated_error_at_any_batch_size(tmp_path):
    rng = random.Random(3)
    sizes = {f"c{number}": round(200 * 1.18**number) for number in range(36)}
    rows = [f"u{n} {name} p true\n" for name, size in sizes.items() for n in range(size)]
    rows += rng.sample(rows, 20_000)
    path, sketched = tmp_path / "clicks", lambda stream: score_campaigns(stream, approximate=True)
    scores = scores_of(path, "".join(rows), score=sketched)
    errors = [score.clicks / sizes[score.campaign] - 1 for score in scores]
    assert 0 < (sum(error**2 for error in errors) / len(errors)) ** 0.5 < 0.0081
    assert {score.campaign: score.impressions for score in scores} == Counter(
        row.split()[1] for row in rows
    )
    assert scores[0].clicks == 200
    assert (
        scores_of(path, score=sketched, config={"rainband.batch.size": 9000, "rainband.tasks": 2})
        == scores
    )


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("windowed", [False, True])
def test_rare_clicks_in_a_long_file(tmp_path, windowed, approximate):
    def score(stream):
        if windowed:
            return score_windows(stream, "1h", approximate=approximate)
        return score_campaigns(stream, approximate=approximate)

    rows = (f"{NOON},u{n % 300},c{n % 2},tea,{n % 100 == 0}\n" for n in range(100_000))
    content = "time,cookie,campaign,product,click\n" + "".join(rows)
    columns, config = Columns(is_timed=windowed), {"rainband.batch.size": 40_000}
    scores = scores_of(tmp_path / "clicks", content, columns=columns, score=score, config=config)
    assert [row[-4:-1] for row in scores] == [("c0", 3, 50_000), ("c1", 0, 50_000)]


def test_each_late_row_is_a_dead_letter(tmp_path, rainband):
    minutes = [0, 30, 61, 62, 63, 5, 5]
    rows = (f"{NOON + timedelta(minutes=minute)},ann,spring,tea,0\n" for minute in minutes)
    (tmp_path / "clicks.csv").write_text("time,cookie,campaign,product,click\n" + "".join(rows))
    done = rainband("campaigns", "clicks.csv", "--window=1h", "--lateness=1m", "--out=-", status=1)
    assert [json.loads(line)["impressions"] for line in done.stdout.splitlines()] == [2, 3]
    letters = (tmp_path / "campaigns.dead-letters.jsonl").read_text().splitlines()
    assert [json.loads(letter)["record"]["cookie"] for letter in letters] == ["ann", "ann"]


def test_the_command_prints_a_table_and_extends_its_state(tmp_path, rainband):
    (tmp_path / "monday.txt").write_text(lines(rows=ROWS[:1]))
    (tmp_path / "tuesday.txt").write_text(lines(rows=ROWS[1:]))
    rainband("campaigns", "monday.txt", "--state=state", "--out=scores.csv")
    for workers in (2, 1):
        done = rainband(
            "campaigns", "tuesday.txt", "--state=state", "--out=scores.csv", f"--workers={workers}"
        )
        assert done.stdout.splitlines() == [
            "campaign  clicks  impressions  effectiveness",
            "007            0            1       0.000000",
            "spring9        1            2       0.500000",
            "spring10       3            4       0.750000",
        ]
        assert re.fullmatch(r"7 impressions so far, .* s.\nWrote scores.csv.\n", done.stderr)
        header, *rows = csv.reader((tmp_path / "scores.csv").read_text().splitlines())
        assert header == ["campaign", "clicks", "impressions", "effectiveness"]
        assert rows == [list(map(str, score)) for score in SCORES]
    error = rainband("campaigns", "tuesday.txt", "--state=state", "--approximate", status=2)
    assert "--approximate = False" in error.stderr


def test_ids_are_exact_and_are_printed_in_utf8(rainband, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")  # As when Windows redirects it.
    names = ["Caf\u00e9", "cafe\u0301", "caf\u00e9", "東京"]
    done = rainband("campaigns", "-", stdin="".join(f"ann {name} tea true\n" for name in names))
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == names


def test_two_pipes_to_json_lines():
    named = '/proc/self/fd/9 9< <(echo "$first")'  # As zsh names it.
    script = f'first=$1; shift; "$@" campaigns - {named} --out=- --approximate --workers=2'
    run = ["bash", "-c", script, "bash", lines(rows=ROWS[:3]), *RAINBAND]
    done = subprocess.run(run, input=lines(rows=ROWS[3:]), capture_output=True, text=True)
    assert [tuple(json.loads(line).values()) for line in done.stdout.splitlines()] == SCORES
    assert "standard error of 0.8%" in done.stderr


def test_a_file_and_a_pipe_can_follow_each_other_on_one_state(tmp_path, rainband):
    (tmp_path / "a.txt").write_text(lines(rows=ROWS[:2]))
    (tmp_path / "b.txt").write_text(lines(rows=ROWS[5:]))
    rainband("campaigns", "a.txt", "--state=state", "--out=scores.csv")
    rainband("campaigns", "a.txt", "-", "--state=state", stdin=lines(rows=ROWS[2:5]))
    rainband("campaigns", "a.txt", "b.txt", "--state=state", "--out=scores.parquet")
    assert pl.read_parquet("scores.parquet").rows() == SCORES


def test_standard_input_is_not_written_over(tmp_path):
    (path := tmp_path / "clicks.csv").write_text(lines(","))
    with path.open() as file:
        done = subprocess.run([*RAINBAND, "campaigns", "-", "--out", path], stdin=file)
    assert (done.returncode, path.read_text()) == (2, lines(","))


def test_control_characters_in_a_campaign_name_are_not_printed(rainband):
    assert "\x1b" not in rainband("campaigns", "-", stdin="a \x1b[2J b true\n").stdout


def test_following_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # Calls find only this test's job.
    (log := tmp_path / "clicks.txt").write_text(lines(rows=ROWS[:1]))
    with subprocess.Popen(
        [*RAINBAND, "campaigns", log, "--follow"], stdout=subprocess.PIPE, text=True
    ) as job:
        try:
            assert job.stdout.readline().startswith("campaign")
            with log.open("a") as file:
                file.write(lines(rows=ROWS[1:]))
            wait_until(
                lambda: json.loads(call("campaigns", "spring10"))["clicks"] == 3, "the clicks"
            )
        finally:
            job.send_signal(signal.SIGINT)
        assert job.communicate()[0].splitlines()[-1].split() == ["spring10", "3", "4", "0.750000"]


def test_a_followed_window_closes_when_the_input_goes_quiet(tmp_path):
    rows = [{"time": NOON.timestamp() + number / 10, **row} for number, row in enumerate(objects())]
    (tmp_path / "clicks.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    run = [*RAINBAND, "campaigns", "clicks.jsonl", "--follow", "--window=1s", "--out=-"]
    with subprocess.Popen(run, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert [tuple(json.loads(job.stdout.readline()).values())[2:] for _ in SCORES] == SCORES
        finally:
            job.terminate()


def test_quoted_and_short_rows(tmp_path):
    assert scores_of(tmp_path / "a", 'b,"spring, sale",x,false\n') == [("spring, sale", 0, 1, 0)]
    assert scores_of(tmp_path / "b", lines(",", header=NAMES) + "c,c\n", dead_letters=1) == SCORES


def test_a_closed_stdout_does_not_stop_the_output_file(tmp_path):
    (tmp_path / "clicks.txt").write_text(lines())
    with subprocess.Popen(
        [*RAINBAND, "campaigns", "clicks.txt", "--out=a.parquet"], stdout=subprocess.PIPE
    ) as job:
        job.stdout.close()
    assert (job.returncode, pl.read_parquet("a.parquet").rows()) == (0, SCORES)


@pytest.mark.parametrize(
    "mistake",
    [
        "redis://:secret@127.0.0.1/x",
        "redis:/:secret@127.0.0.1/x",
        "--out=redis://me:secret@127.0.0.1/x",
        "--state=redis:/:secret@127.0.0.1",
        "--state=127.0.0.1:6379",
        "--kafka-option=sasl.password:secret",
    ],
)
def test_a_mistaken_address_is_refused_without_its_password(rainband, mistake):
    assert "secret" not in rainband("campaigns", "-", mistake, status=2).stderr
