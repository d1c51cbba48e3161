"""`rainband stories bluesky --ui --state` under steady load, faults, a burst and browsers.

python -m benchmarks.soak POSTS

A stand-in for Jetstream sends the posts in laps. One in fifty is deleted soon after. Every post
must have exactly one row. A post counts as on the page once its feed shows it or a later one.
"""

import gc
import hashlib
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

import click
import msgspec
import numpy as np
from numpy.typing import NDArray
from playwright.sync_api import Page

from benchmarks.laps import laps_of, read_posts
from benchmarks.measure import RAINBAND, check, resident_megabytes
from benchmarks.tables import show_table
from benchmarks.viewers import dashboard_login, open_pages
from servers.feeds import jetstream

_TICK_SECS = 0.01
_BURST_FACTOR = 10
_DELETED_EVERY = 50
_CAUGHT_UP_SECS = 0.5
_SHOWN_SPELLS = 15
_WATCH_FEED = """() => {
    window.seen = [];
    new MutationObserver(() => {
        const newest = document.querySelector("[data-post]")?.dataset.post.split("/").pop();
        if (!(newest > (window.newest ?? ""))) return;
        window.newest = newest;
        seen.push([Date.now() / 1000, +newest]);
    }).observe(document.body, { childList: true, subtree: true, attributeFilter: ["data-post"] });
}"""

Floats = NDArray[np.float64]


@dataclass
class Sender:
    server: jetstream.Jetstream
    posts: Iterator[tuple[str, str]]
    sent: int = 0
    ticks: list[tuple[float, int]] = field(default_factory=list)
    """When posts were published, and how many had been by then."""

    def send(self, number: int) -> None:
        events = []
        for n, (author, text) in zip(count(self.sent), islice(self.posts, number)):
            events.append(jetstream.post(text, f"{n:09}", did := f"did:plc:{_plain(author)}"))
            if not n % _DELETED_EVERY:
                events.append(jetstream.deletion(f"{n:09}", did))
        self.sent += number
        self.ticks.append((time.time(), self.sent))
        self.server.publish(events)

    def keep_up(self, rate: float, secs: float) -> None:
        began, before = time.monotonic(), self.sent
        while (elapsed := time.monotonic() - began) < secs:
            self.send(before + int(rate * elapsed) - self.sent)
            time.sleep(_TICK_SECS)


class _Row(msgspec.Struct):
    id: str


@click.command(help=__doc__)
@click.argument("posts", type=click.Path(exists=True, path_type=Path))
@click.option("--minutes", default=20.0)
@click.option("--rate", default=5700, help="Posts a second.")
@click.option("--burst-secs", default=10.0, help="The burst comes half way.")
@click.option("--drops", default=10, help="How often the connection is cut.")
@click.option("--browsers", default=5)
def main(
    posts: Path, minutes: float, rate: int, burst_secs: float, drops: int, browsers: int
) -> None:
    gc.disable()  # Searching the stand-in's history would hold up its posts.
    secs = 60 * minutes
    with tempfile.TemporaryDirectory() as name, jetstream.Jetstream(history=1_500_000) as server:
        rows, log = Path(name, "rows.jsonl"), Path(name, "log")
        sender = Sender(server, laps_of(read_posts(posts)))
        command = [*RAINBAND, "stories", server.spec, "--ui-address=0", "--state=state"]
        with (
            log.open("w") as output,
            subprocess.Popen(
                [*command, f"--out={rows}"], cwd=name, stdout=output, stderr=output
            ) as job,
        ):
            try:
                login = dashboard_login(log, lambda: job.poll() is not None)
                with open_pages(login, browsers) as pages:
                    _warm_up(sender, pages)
                    began = time.time()
                    memory = _soak(sender, job.pid, rate, secs, burst_secs, drops)
                    seen = [_await_last_post(sender, page) for page in pages]
            finally:
                job.send_signal(signal.SIGINT)
        check(job.returncode == 130, f"the command failed:\n{log.read_text()[-2000:]}")
        check(server.connections > drops, "the connection was not cut")
        _check_rows(rows, sender.sent)
    print(f"{sender.sent:,} posts have one row each, over {server.connections} connections.\n")
    _show_delays(np.array(sender.ticks), seen, began, began + secs / 2, burst_secs)
    _show_memory(np.array(memory))


def _warm_up(sender: Sender, pages: list[Page]) -> None:
    """Compile the detector, if need be, before anything is timed."""
    sender.server.wait_for_connection()
    for page in pages:
        page.evaluate(_WATCH_FEED)
    sender.keep_up(500, 1)
    for page in pages:
        _await_last_post(sender, page)


def _soak(
    sender: Sender, pid: int, rate: int, secs: float, burst_secs: float, drops: int
) -> list[float]:
    """Run the soak, and return the job's memory for each second."""
    memory, has_ended = list[float](), threading.Event()
    cuts = [secs * (n + 0.5) / drops for n in range(drops)]

    def watch() -> None:
        began = time.monotonic()
        while not has_ended.wait(1):
            memory.append(resident_megabytes(pid))
            if cuts and time.monotonic() - began > cuts[0]:
                cut = (
                    sender.server.cut_in_mid_event
                    if len(cuts) % 2
                    else sender.server.drop_connections
                )
                cut()
                del cuts[0]

    threading.Thread(target=watch, daemon=True).start()
    sender.keep_up(rate, secs / 2)
    sender.keep_up(_BURST_FACTOR * rate, burst_secs)
    sender.keep_up(rate, secs / 2 - burst_secs)
    has_ended.set()
    return memory


def _await_last_post(sender: Sender, page: Page) -> Floats:
    """Wait for the last post, and return when each newest post appeared on the page."""
    sender.send(2)  # One of them is not deleted.
    page.wait_for_function("n => +window.newest >= n", arg=sender.sent - 2, timeout=300_000)
    return np.array(page.evaluate("seen"))


def _check_rows(rows: Path, sent: int) -> None:
    decode = msgspec.json.Decoder(_Row).decode
    with rows.open("rb") as file:
        numbers = np.fromiter((int(decode(line).id[-9:]) for line in file), np.int64)
    check(np.array_equal(numbers, np.arange(sent)), f"{len(numbers):,} rows for {sent:,} posts")


def _show_delays(
    ticks: Floats, seen: list[Floats], began: float, burst_at: float, burst_secs: float
) -> None:
    numbers = np.arange(ticks[ticks[:, 0] < began][-1, 1], min(each[-1, 1] for each in seen))
    sent_at = ticks[np.searchsorted(ticks[:, 1], numbers, "right"), 0]
    rows, worst = [], np.zeros(len(numbers))
    for browser, each in enumerate(seen, 1):
        delays = each[np.searchsorted(each[:, 1], numbers), 0] - sent_at
        prompt = sent_at[(sent_at > burst_at + burst_secs) & (delays < _CAUGHT_UP_SECS)]
        caught_up_at = prompt[0] if len(prompt) else sent_at[-1]
        is_calm = (sent_at < burst_at) | (sent_at >= caught_up_at)
        calm, worst = delays[is_calm], np.maximum(worst, delays * is_calm)
        rows.append(
            {
                "Browser": browser,
                "Median delay": f"{np.median(calm):.2f} s",
                "99th percentile": f"{np.percentile(calm, 99):.2f} s",
                "Within 1 s": f"{np.mean(calm <= 1):.2%}",
                "Behind after the burst": f"{caught_up_at - burst_at - burst_secs:.0f} s",
            }
        )
    show_table("soak-delays", rows)
    if (is_late := worst > 1).any():
        _show_spells(sent_at[is_late] - began, worst[is_late])


def _show_spells(sent_at: Floats, delays: Floats) -> None:
    """Show the largest runs of late posts. A second with no late post ends a run."""
    spells = np.split(np.stack([sent_at, delays], 1), np.flatnonzero(np.diff(sent_at) > 1) + 1)
    largest = sorted(spells, key=len)[-_SHOWN_SPELLS:]
    rows = (
        {
            "Late spell": f"{spell[0, 0]:.1f} to {spell[-1, 0]:.1f} s",
            "Posts": f"{len(spell):,}",
            "Worst delay": f"{spell[:, 1].max():.1f} s",
        }
        for spell in sorted(largest, key=lambda each: each[0, 0])
    )
    print(f"Posts were late in {len(spells)} spells.\n")
    show_table("soak-spells", rows)


def _show_memory(memory: Floats) -> None:
    rows = (
        {"Tenth of the run": n, "Median MB": f"{np.median(it):.0f}", "Peak MB": f"{it.max():.0f}"}
        for n, it in enumerate(np.array_split(memory, 10), 1)
    )
    show_table("soak-memory", rows)


def _plain(author: str) -> str:
    return hashlib.sha256(author.encode()).hexdigest()[:24]


if __name__ == "__main__":
    main()
