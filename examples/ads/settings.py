"""What the flow, the sender and the check must agree on."""

import os

KAFKA = os.environ["RAINBAND_KAFKA"]
REDIS = os.environ["RAINBAND_REDIS"]
ARCHIVE = f"{os.environ['RAINBAND_HDFS']}/ads"

TOPIC = "ads"
SCORES, PREDICTIONS = "ads:scores", "ads:chances"
ROBOT = "robot-"
"""How the cookies begin that do not count."""
