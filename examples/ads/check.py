"""Checks the live scores in Redis against those that DuckDB computes from the archive."""

import json

import redis

from examples.ads.settings import ARCHIVE, REDIS, ROBOT, SCORES
from rainband.apps.campaigns import Score, compare_scores, score_archive
from rainband.core.errors import RainbandError


def main() -> None:
    try:
        batch = score_archive(ARCHIVE, where=f"NOT starts_with(cookie, '{ROBOT}')")
    except RainbandError as error:
        raise SystemExit(f"{error} If the job has only just started, check again soon.") from None
    with redis.Redis.from_url(REDIS) as client:
        live = [Score(**json.loads(row)) for row in client.hvals(SCORES)]
    if differences := compare_scores(batch, live):
        raise SystemExit("\n".join(map(str, differences)))
    print(f"The views agree on {sum(score.impressions for score in batch):,} impressions.")


if __name__ == "__main__":
    main()
