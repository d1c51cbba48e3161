"""Who may ask the server what, and what a browser may do with the answers."""

import os
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rainband.core.admission import TOKEN_FORM, bears_token, is_fit_token, names_loopback
from rainband.core.errors import UsageError

TOKEN_VARIABLE = "RAINBAND_UI_TOKEN"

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
        if not (given and is_fit_token(given)):
            cause = "That token will not do" if given else "Other machines can reach that address"
            raise UsageError(f"{cause}: set {TOKEN_VARIABLE} to {TOKEN_FORM}.")
        return cls(given, True, is_loopback)

    def refusal(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # Elsewhere the token does this job: a site that points its own name here lacks it.
        if self.is_loopback and not names_loopback(host):
            return 403, "The dashboard does not go by that name: use localhost or 127.0.0.1."
        is_public = path in ("/", "/health") or path.startswith("/static/")
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if origin not in (None, f"http://{host}", f"https://{host}") or (
            is_foreign and not is_public
        ):
            return 403, "Other sites may not use the dashboard: open its own address."
        is_open = method in ("GET", "HEAD") and (is_public or self.is_loopback)
        if not (is_open or bears_token(headers.get("authorization", ""), self.token)):
            return 401, "This needs the dashboard's token: send it as Authorization: Bearer TOKEN."
        return None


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
