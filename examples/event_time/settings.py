"""Settings shared by the examples. On Storm, set the variables for each Supervisor too."""

import os

KAFKA = os.environ.get("RAINBAND_KAFKA", "localhost:9092")
REDIS = os.environ.get("RAINBAND_REDIS", "redis://localhost")
PREFIX = os.environ.get("PREFIX_OF_TOPICS", "")
"""Goes before the name of every Kafka topic and Redis stream."""
