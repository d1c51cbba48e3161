"""First story detection."""

from rainband.apps.stories.alerts import Alert
from rainband.apps.stories.detector import StoryDetector
from rainband.apps.stories.story import Story
from rainband.apps.stories.verdict import Verdict
from rainband.connectors.posts import Deletion, Post

__all__ = ["Alert", "Deletion", "Post", "Story", "StoryDetector", "Verdict"]
