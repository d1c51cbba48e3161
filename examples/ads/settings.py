"""Settings shared by the flow, the sender and the check."""

import os

KAFKA = os.environ["RAINBAND_KAFKA"]
REDIS = os.environ["RAINBAND_REDIS"]
ARCHIVE = f"{os.environ['RAINBAND_HDFS']}/ads"

TOPIC = "ads"
SCORES, PREDICTIONS = "ads:scores", "ads:chances"
ROBOT = "robot-"
"""The prefix of robots' cookies, whose impressions are not counted."""
