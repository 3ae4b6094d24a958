"""`ocmo serve`: decisions over HTTP."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from ocmo.cli._labels import duration
from ocmo.cli._logging import add_log_option, logging_to_stderr
from ocmo.cli._service import add_service_options, check_service_options, joiner_of, start_of, time_options
from ocmo.cli._startup import load_library

_DESCRIPTION = """\
Answer events and learn from labels over HTTP. Each answer is on disk before it
is sent. Needs the serve extra; the page /docs describes the calls.

  POST /events  {"id": 7, "x": {"amount": 9.5}}
  POST /labels  {"id": 7, "y": true}
  GET  /decisions/7, /health, /metrics"""
_EXAMPLES = """\
examples:
  ocmo serve --window 60d --missing false --state-dir state
  ocmo serve --start history.ocmo --explain 3 --host 0.0.0.0 --token-file token"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="decide on events and learn from their late labels, over HTTP",
        usage="%(prog)s --window TIME [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_service_options(parser)
    add = parser.add_argument_group("server").add_argument
    add("--port", metavar="N", type=int, default=8000, help="where to listen; 0 for any (default: 8000)")
    add(
        "--host",
        metavar="HOST",
        default="127.0.0.1",
        help="any but loopback needs a token (default: 127.0.0.1)",
    )
    add("--token-file", metavar="FILE", help="holds the token that clients must send; or set OCMO_TOKEN")
    add("--control-token-file", metavar="FILE", help="the same for controls; or set OCMO_CONTROL_TOKEN")
    add("--state-dir", metavar="FOLDER", default="ocmo-state", help="for all state (default: ocmo-state)")
    add("--checkpoint-every", metavar="TIME", type=duration, default=5.0, help="between saves (default: 5s)")
    add_log_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    check_service_options(options)
    token = _token(options.token_file, "OCMO_TOKEN")
    control_token = _token(options.control_token_file, "OCMO_CONTROL_TOKEN")
    load_library()
    from ocmo.consumers.http import serve
    from ocmo.consumers.service import Service

    start = start_of(options)
    with logging_to_stderr(options.log_level):
        joiner = joiner_of(options, start, is_on_disk=True)
        times = time_options(options, joiner, start)
        serve(
            Service(joiner, start, options.positive, options.shared, options.explain, control=True, **times),
            Path(options.state_dir),
            options.host,
            options.port,
            token=token,
            control_token=control_token,
            checkpoint_every=options.checkpoint_every,
            max_live=options.max_live,
            allow_pickle=options.allow_pickle,
        )


def _token(path: str | None, variable: str) -> str | None:
    text = os.environ.get(variable) if path is None else Path(path).read_text("utf-8-sig")
    return text and text.strip()
