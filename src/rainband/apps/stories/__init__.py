"""First story detection.

`StoryDetector` runs three stages in one process: `text`, `search` and `clustering`. The module
`job` runs the same stages as the flow of `rainband stories`.
"""

from typing import TYPE_CHECKING

from rainband.apps.stories.results import Alert, Story, Verdict, alerts_frame, stories_frame
from rainband.connectors.posts import Deletion, Post

if TYPE_CHECKING:
    from rainband.apps.stories.detector import StoryDetector
else:

    def __getattr__(name):
        if name != "StoryDetector":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from rainband.apps.stories.detector import StoryDetector  # Numba is slow to import.

        return StoryDetector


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
