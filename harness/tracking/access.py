"""Access control for a web application on loopback, by a token in a secret link."""

import secrets
from dataclasses import dataclass, field

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

REFUSAL = "Open the whole link that `harness ui` printed."


@dataclass(frozen=True)
class TokenGuard:
    """An ASGI application that passes on only the requests that have the token.

    A browser trades `/?token=...` for a cookie. A program may send it as a bearer token instead.
    """

    app: ASGIApp
    cookie: str
    token: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await (self._answer(HTTPConnection(scope)) or self.app)(scope, receive, send)
        else:  # MLflow's pages use no web socket
            await send({"type": "websocket.close"})

    def _answer(self, request: HTTPConnection) -> Response | None:
        """The guard's own response, or None to pass the request on to the application."""
        if request.scope["path"] == "/health":
            return PlainTextResponse("OK")
        if self._is_token(request.query_params.get("token", "")):
            if request.scope["path"] != "/":
                return None
            onward = RedirectResponse("./", 303)  # the browser keeps the part after the #
            # Not "strict": the browser comes from a local file, which counts as another site.
            onward.set_cookie(self.cookie, self.token, httponly=True, samesite="lax")
            return onward
        headers = request.headers
        if self._is_token(headers.get("authorization", "").removeprefix("Bearer ")):
            return None
        # A browser also sends the cookie for another port's page, which may be another user's.
        origin = headers.get("origin")
        own_page = origin is None or origin.partition("://")[2] == headers.get("host")
        if own_page and self._is_token(request.cookies.get(self.cookie, "")):
            return None
        return PlainTextResponse(REFUSAL, 403)

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self.token.encode())
