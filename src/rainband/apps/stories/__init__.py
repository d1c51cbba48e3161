"""First story detection.

`StoryDetector` runs three stages in one process: `text`, `search` and `clustering`. The module
`job` runs the same stages as the flow of `rainband stories`.
"""

from typing import TYPE_CHECKING

from rainband.apps.stories.results import Alert, Story, Verdict, alerts_frame, stories_frame
from rainband.connectors.posts import Deletion, Post
from rainband.core.lazy import lazy_exports

if TYPE_CHECKING:
    from rainband.apps.stories.detector import StoryDetector
else:
    __getattr__ = lazy_exports(__name__, {"detector": "StoryDetector"})  # Numba is slow to import.

__all__ = [
    "Alert",
    "Deletion",
    "Post",
    "Story",
    "StoryDetector",
    "Verdict",
    "alerts_frame",
    "stories_frame",
]
