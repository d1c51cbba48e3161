"""The Stories view on live feeds. Bluesky, Mastodon and the news site are stand-ins."""

import re

import pytest
from playwright.sync_api import expect

from servers.feeds import Jetstream, Mastodon, Website, jetstream, mastodon, website
from tests.web.monitors import running
from tests.web.test_page_detector import COMPILING_MS

pytestmark = pytest.mark.browser

BARGE = "Barge hits Orrin bridge by the <b>harbour</b>"


def test_a_story_gathers_all_feeds_and_loses_a_deleted_post(visit, tmp_path, monkeypatch):
    with Jetstream() as bluesky, Mastodon() as toots, Website() as news:
        monkeypatch.setenv("MASTODON_TOKEN", toots.token)
        news.publish(website.rss([website.item("Giraffes escape from the zoo")]))
        with running("stories", bluesky.spec, toots.spec, news.spec, folder=tmp_path) as address:
            page = visit(address, refusals=True)
            expect(page.locator("#status")).to_have_text("Live", timeout=COMPILING_MS)
            bluesky.wait_for_connection()
            toots.wait_for_connection()
            authors = ["ana", "ben", "pelican", "cy"]
            bluesky.publish(
                jetstream.post(f"{BARGE}, says {name}", name, f"did:plc:{name}") for name in authors
            )
            expect(page.locator("#post-count")).to_have_text("5", timeout=COMPILING_MS)
            toots.publish([mastodon.status(1, f"{BARGE}, I hear")])

            card = page.locator(".card").first
            expect(card).to_contain_text("5 posts 5 authors")
            expect(card.locator(".text")).to_contain_text(f"{BARGE}, says ana")
            expect(card).to_contain_text(re.compile("bluesky.*mastodon", re.I | re.S))
            expect(page.locator("#feed")).to_contain_text(
                re.compile("pelican.*Giraffes|Giraffes.*pelican", re.S)
            )
            bluesky.publish([jetstream.deletion("pelican", "did:plc:pelican")])
            expect(page.locator("body")).not_to_contain_text("pelican")

            bluesky.publish([jetstream.post("Compiling may have made this feed seem silent")])
            page.get_by_role("tab", name="Topology").click()
            states = page.locator("#sources td:nth-child(2)")
            expect(states).to_have_text(["live"] * 3)
            bluesky.refuse(503, times=1000)
            bluesky.drop_connections()
            expect(states.first).to_have_text("reconnecting")
            page.get_by_role("tab", name="Stories").click()
            expect(page.locator("#feed-warning")).to_contain_text("bluesky is reconnecting")
            page.close()
