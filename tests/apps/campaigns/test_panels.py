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
