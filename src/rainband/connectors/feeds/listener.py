"""A feed of the posts that other programs send over HTTP."""

import logging
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rainband.connectors.feeds.context import FeedContext
from rainband.connectors.feeds.feed import Feed
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.post import Event
from rainband.core.errors import UsageError
from rainband.core.network import TOKEN_FORM, is_loopback, is_valid_token, new_token
from rainband.flow.source import Source
from rainband.fs.local import state_folder

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "RAINBAND_LISTEN_TOKEN"
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8470
_HEADER_START = "Authorization: Bearer "


def read_http_posts(
    port: int = DEFAULT_PORT, *, host: str = DEFAULT_HOST, languages: Iterable[str] = ()
) -> Source[Event]:
    """Receive posts and deletions at POST /posts, which answers 200 only once they are durable.

    The flow needs a durable state. Senders need a token: RAINBAND_LISTEN_TOKEN, or else the random
    one in ~/.local/state/rainband/listen-header.

    Args:
        host: The address to listen on. Any but loopback needs RAINBAND_LISTEN_TOKEN.
        languages: Codes such as "en". Posts that declare another are dropped.
    """
    return FeedSource([ListenerFeed(host, port)], languages)


class ListenerFeed(Feed):
    """The cursor is the total time spent listening, so ids do not expire while the job is down."""

    name = "listen"
    dedup_window = (20_000, 600)
    max_silence_secs = 24 * 3600
    can_rewind = False
    acknowledges = True

    def __init__(self, host: str, port: int) -> None:
        if not (host and 0 < port < 1 << 16):
            raise UsageError(
                f"Give a host and a port to listen on, as in {DEFAULT_HOST}:{DEFAULT_PORT}."
            )
        self._host, self._port = host, port

    async def follow(self, context: FeedContext) -> None:
        from rainband.connectors.feeds.http_server import serve

        await serve(context, self._host, self._port, self._token())

    def _token(self) -> str:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not token and is_loopback(self._host):
            return _saved_token(state_folder() / "listen-header")
        if not is_valid_token(token):
            raise UsageError(
                f"To take posts on {self._host}, set {TOKEN_VARIABLE} to {TOKEN_FORM}."
            )
        return token


def _saved_token(path: Path) -> str:
    """Return the user's random token, which is kept so that senders can retry across restarts.

    The file holds the whole header for `curl -H @FILE`, since other users can see a command line.
    """
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                print(_HEADER_START + new_token(), file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):  # Another job was first.
                    os.link(draft.name, path)
        token = path.read_text(errors="replace").removeprefix(_HEADER_START).strip()
    except OSError as error:
        raise UsageError(
            f"The senders' token cannot be kept in {path} ({error.strerror}): "
            f"set {TOKEN_VARIABLE} to {TOKEN_FORM}."
        ) from None
    if not is_valid_token(token):
        raise UsageError(f"{path} has no valid token: delete the file to get a new one.")
    log.info("Senders of posts need the header in %s, as with curl -H @FILE", path)
    return token
