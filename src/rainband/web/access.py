"""Who may ask the server what, and what a browser may do with the answers."""

import os
import re
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rainband.core.errors import UsageError
from rainband.core.loopback import is_loopback

TOKEN_VARIABLE = "RAINBAND_UI_TOKEN"
SHORTEST_TOKEN = 16

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    is_token_given: bool
    is_loopback: bool

    @classmethod
    def of(cls, *, is_loopback: bool) -> "Access":
        given = os.environ.get(TOKEN_VARIABLE)
        if not given and is_loopback:
            return cls(secrets.token_urlsafe(24), False, is_loopback)
        if not (given and re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},1000}}", given)):
            cause = "That token will not do" if given else "Other machines can reach that address"
            raise UsageError(
                f"{cause}: set {TOKEN_VARIABLE} to a secret of {SHORTEST_TOKEN} to 1,000 ASCII "
                "characters, without spaces."
            )
        return cls(given, True, is_loopback)

    def refusal(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # Elsewhere the token does this job: a site that points its own name here lacks it.
        if self.is_loopback and not _names_loopback(host):
            return 403, "The dashboard does not go by that name: use localhost or 127.0.0.1."
        is_public = path in ("/", "/health") or path.startswith("/static/")
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if origin not in (None, f"http://{host}", f"https://{host}") or (
            is_foreign and not is_public
        ):
            return 403, "Other sites may not use the dashboard: open its own address."
        is_open = method in ("GET", "HEAD") and (is_public or self.is_loopback)
        if not (is_open or self._has_token(headers)):
            return 401, "This needs the dashboard's token: send it as Authorization: Bearer TOKEN."
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(
            token.encode(), self.token.encode()
        )


class Guard:
    """Stands before the whole application, so that no route or error can miss it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if refusal := self._access.refusal(scope["method"], scope["path"], Headers(scope=scope)):
            status, sentence = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            app = JSONResponse({"error": sentence}, status, challenge)
        await app(scope, receive, send_with_headers)


def _names_loopback(host: str) -> bool:
    """With any port, since a tunnel may have another."""
    return is_loopback((match[1] or match[2]) if (match := _HOST.fullmatch(host)) else None)
