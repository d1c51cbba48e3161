"""`rainband campaigns`: the effectiveness of ad campaigns, as distinct clicks per impression."""

from rainband.apps.campaigns.batch_view import Difference, compare_scores, score_archive
from rainband.apps.campaigns.columns import Columns
from rainband.apps.campaigns.results import Score, WindowScore
from rainband.apps.campaigns.scoring import score_campaigns, score_windows
from rainband.apps.campaigns.sources import read_impressions, read_kafka_impressions

__all__ = [
    "Columns",
    "Difference",
    "Score",
    "WindowScore",
    "compare_scores",
    "read_impressions",
    "read_kafka_impressions",
    "score_archive",
    "score_campaigns",
    "score_windows",
]
