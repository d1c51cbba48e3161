"""HTTP requests for feeds, with httpx's exceptions mapped to feed errors."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache

import httpx

from rainband.connectors.feeds.feed import (
    FeedRefusedError,
    FeedUnreachableError,
    RetriableFeedError,
)
from rainband.connectors.feeds.http import user_agent

_CONNECT_SECS = 10
_UNSAFE_ENCODINGS = re.compile(",|br|zstd", re.IGNORECASE)
"""With these encodings, or nested gzip, one read could decompress to gigabytes."""

_tls = cache(httpx.create_ssl_context)  # Loading the certificates is slow.


@asynccontextmanager
async def get(
    url: str, headers: Mapping[str, str], idle_timeout_secs: float
) -> AsyncIterator[httpx.Response]:
    """Stream a response. Redirects are not followed, so only this host sees the headers."""
    timeout = httpx.Timeout(idle_timeout_secs, connect=_CONNECT_SECS)
    headers = {"User-Agent": user_agent(), "Accept-Encoding": "gzip", **headers}
    encoded = httpx.Headers(headers, encoding="latin-1")  # So that an ETag is sent back unchanged.
    try:
        async with (
            httpx.AsyncClient(timeout=timeout, verify=_tls()) as client,
            client.stream("GET", url, headers=encoded) as response,
        ):
            response.headers.encoding = "latin-1"
            if _UNSAFE_ENCODINGS.search(response.headers.get("content-encoding", "")):
                raise FeedRefusedError("its answer is compressed in a way that was not asked for")
            yield response
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
        raise FeedUnreachableError(f"connecting failed ({str(error) or 'no answer'})") from None
    except httpx.TimeoutException:
        raise RetriableFeedError(f"it was silent for {idle_timeout_secs:g} s") from None
    except (httpx.HTTPError, OSError):
        raise RetriableFeedError("the connection broke") from None


async def read_body(response: httpx.Response, max_bytes: int) -> bytes:
    body = bytearray()
    async for part in response.aiter_bytes():
        body += part
        if len(body) > max_bytes:
            raise FeedRefusedError(f"its answer is over {max_bytes >> 20} MiB")
    return bytes(body)
