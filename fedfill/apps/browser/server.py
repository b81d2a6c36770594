"""Serving the browser on loopback, to whoever has the address that it prints."""

import secrets
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from nicegui import ui
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fedfill.base.errors import InputError


class TokenGate:
    """Other users of the machine can reach loopback, and so can any web page that is open."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token, self._cookie = app, token, f"fedfill-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app if scope["type"] == "lifespan" else self._choose(HTTPConnection(scope))
        await handler(scope, receive, send)

    def _choose(self, request: HTTPConnection) -> ASGIApp:
        if self._is_token(request.query_params.get("token", "")):
            welcome: Response = RedirectResponse(str(request.url.remove_query_params("token")))
            welcome.set_cookie(self._cookie, self._token, httponly=True, samesite="strict")
            return welcome
        if self._is_token(request.cookies.get(self._cookie, "")):
            return self._app
        return PlainTextResponse("Open the address that the command printed.", 403)

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(), self._token.encode())


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from None


def serve(
    build: Callable[[], object], listener: socket.socket, announce: Callable[[str], None]
) -> None:
    port, token = listener.getsockname()[1], secrets.token_urlsafe()

    def page() -> None:
        build()

    app = FastAPI(openapi_url=None)
    app.add_middleware(TokenGate, token=token, port=port)
    ui.run_with(app, root=page, title="fedfill", show_welcome_message=False, reconnect_timeout=30)
    announce(f"http://127.0.0.1:{port}/?token={token}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
