import time

from rainband.apps.stories import StoryDetector
from rainband.apps.stories.topology import stories_topology
from rainband.connectors.read_ahead import ReadAhead
from rainband.testing import TopologyDriver
from tests.apps.stories.streams import chatter


def test_replays_and_timeouts_never_change_a_row():
    posts, rows = chatter(900), []
    events = ReadAhead((posts[n : n + 100] for n in range(0, 900, 100)), capacity=100)
    driver = TopologyDriver(stories_topology(events, StoryDetector(), rows.extend))
    driver.lose_acks(of="verdicts", count=2)
    driver.lose_frames(to="rows")
    driver.lose_acks(of="rows", count=2)
    driver.fail_frames(to="rows", count=2)
    while not events.ended:
        time.sleep(0.001)  # The reading thread keeps real time.
        driver.advance(100)
    driver.run()
    assert len(driver.emitted("verdicts")) >= 9 + 5
    assert rows == StoryDetector().process(posts)
