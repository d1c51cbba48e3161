import json

import pytest

from rainband import Flow
from rainband.apps.campaigns import Columns, read_impressions, score_campaigns, score_windows
from rainband.connectors import write_list
from rainband.testing import FlowDriver


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("windowed", [False, True])
def test_the_table_has_the_results_and_the_chart_the_largest_campaigns(
    tmp_path, windowed, approximate
):
    rows = [
        f"cookie{n},c{size},tea,{n < 2},2024-03-04T12:{n:02}:00Z\n"
        for size in range(10, 22)
        for n in range(size)
    ]
    (tmp_path / "ads.csv").write_text("cookie,campaign,product,click,time\n" + "".join(rows))
    flow = Flow("test")
    shown = flow.read(read_impressions(tmp_path / "ads.csv", columns=Columns(is_timed=windowed)))
    if windowed:
        scores = score_windows(shown, "1h", approximate=approximate, shows=True)
    else:
        scores = score_campaigns(shown, approximate=approximate, shows=True)
    scores.write(write_list([]), name="out")
    driver = FlowDriver(flow, tasks=3)
    driver.run()

    results = [list(score[-4:]) for score in reversed(driver.rows("out"))]
    assert results[0] == ["c21", 2, 21, 2 / 21]
    assert [row[-4:] for row in driver.panel("campaigns")["rows"]] == results
    series = driver.panel("effectiveness")["series"]
    latest = {each["name"]: each["points"][-1][1] for each in series}
    assert latest == {f"c{size}": 2 / size for size in range(14, 22)}


@pytest.mark.parametrize("approximate", [False, True])
def test_a_call_gets_one_score_or_all_of_them(tmp_path, approximate):
    (tmp_path / "ads.txt").write_text("ann 7 tea true\nann 7 tea true\nbob 007 tea false\n")
    flow = Flow("test")
    shown = flow.read(read_impressions(tmp_path / "ads.txt"))
    score_campaigns(shown, approximate=approximate, function="scores").write(write_list([]))
    driver = FlowDriver(flow, tasks=3)
    driver.run()

    seven = {"clicks": 1, "impressions": 2, "effectiveness": 0.5}
    assert json.loads(driver.call("scores", "7")) == seven
    assert json.loads(driver.call("scores", "8")) is None
    assert json.loads(driver.call("scores")) == [
        {"key": "007", "value": {"clicks": 0, "impressions": 1, "effectiveness": 0.0}},
        {"key": "7", "value": seven},
    ]
