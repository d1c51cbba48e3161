import time

from rainband.apps.stories import StoryDetector
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.topology import stories_topology
from rainband.connectors.read_ahead import ReadAhead
from rainband.testing import TopologyDriver


def test_replays_and_timeouts_never_change_a_row_or_an_alert():
    posts, rows, alerts = demo_posts()[:900], [], []
    events = ReadAhead((posts[n : n + 100] for n in range(0, 900, 100)), capacity=100)
    driver = TopologyDriver(stories_topology(events, StoryDetector(), rows.extend, alerts.extend))
    driver.lose_acks(of="verdicts", count=2)
    driver.lose_frames(to="rows")
    driver.lose_acks(of="rows", count=2)
    driver.fail_frames(to="rows", count=2)
    while not events.ended:
        time.sleep(0.001)  # The reading thread keeps real time.
        driver.advance(100)
    driver.run()
    assert len(driver.emitted("verdicts")) >= 9 + 5
    detector = StoryDetector()
    assert rows == detector.process(posts)
    assert alerts == detector.alerts != []
