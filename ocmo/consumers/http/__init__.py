"""The service over HTTP, as `ocmo serve` runs it. docs/serving.md describes it."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import socket
from pathlib import Path

from ocmo.common.checks import integer
from ocmo.common.extras import require
from ocmo.consumers._stopping import on_termination
from ocmo.consumers.http._desk import Desk
from ocmo.consumers.http._tokens import Tokens
from ocmo.consumers.service import Service

logger = logging.getLogger("ocmo.consumers")

_SECONDS_TO_FINISH = 10  # For the requests that are open when it is asked to stop.


def serve(
    service: Service,
    state_dir: Path,
    host: str,
    port: int,
    *,
    token: str | None,
    control_token: str | None,
    checkpoint_every: float,
    max_live: int,
    allow_pickle: bool,
) -> None:
    """Answer requests until SIGTERM or Ctrl-C."""
    for module in "fastapi", "prometheus_client":
        require(module, extra="serve", purpose="ocmo serve")
    uvicorn = require("uvicorn", extra="serve", purpose="ocmo serve")
    from ocmo.consumers.http._app import application

    tokens = Tokens.checked(token, control_token)
    desk = Desk(service, state_dir, checkpoint_every, max_live, allow_pickle)
    with _bound(host, port, tokens) as listener, contextlib.closing(desk):
        desk.open()
        service.start_up(way_to_one="send no keys, or use --shared")
        config = uvicorn.Config(
            application(desk, tokens),
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        server = uvicorn.Server(config)
        listener.listen()
        logger.info(
            "listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1]
        )
        with on_termination(lambda: setattr(server, "should_exit", True)):
            server.run([listener])
            desk.checkpoint()
    service.log(final=True)


def _bound(host: str, port: int, tokens: Tokens) -> socket.socket:
    """Bound before the state is opened, so that a port in use is refused at once."""
    port = integer(0, 65535).check("--port", port)
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (tokens.general or ipaddress.ip_address(address[0]).is_loopback):
            raise ValueError(
                f"other machines can reach {host}, so it needs a token: set OCMO_TOKEN, or give --token-file"
            )
        listener = socket.socket(family, kind, protocol)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    except OSError as error:
        raise OSError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return listener
