"""Validates the server's options, compiles its searches, and runs it on uvicorn."""

import logging
import os
import socket

from gmh_jax.answers.reasoner import Reasoner
from gmh_jax.config import SERVER_HOST, SERVER_PORT
from gmh_jax.data.readers.options import Names, parse_names
from gmh_jax.errors import InputError, format_option
from gmh_jax.output.destination import PathLike
from gmh_jax.serving.reviewed_model import ReviewedModel
from gmh_jax.serving.verdict_file import VerdictFile

TOKEN_VARIABLE = "GMH_TOKEN"
_MIN_TOKEN_LENGTH = 16

_log = logging.getLogger(__name__)


def serve(
    reasoner: Reasoner,
    *,
    host: str = SERVER_HOST,
    port: int = SERVER_PORT,
    verdicts: PathLike | None = None,
    token: str | None = None,
    allowed_hosts: Names = (),
    encoding: str | None = None,
) -> None:
    """Serves the review page and the JSON API until the process is interrupted. It needs the extra `serve`.

    Args:
      reasoner: the model, from `load` or `train`.
      host: the address to listen on. Any but a loopback address requires `token`.
      port: the port to listen on; 0 for any free one.
      verdicts: the .csv or .tsv file in which verdicts are recorded. It is created if necessary.
      token: the secret that every API request must send, of 16 or more ASCII characters; by default $GMH_TOKEN.
      allowed_hosts: the names by which clients reach this server, beside `host`, localhost and this machine's name.
      encoding: that of `verdicts`; by default UTF-8.

    Raises:
      InputError: if an argument is invalid, or the port is in use.
    """
    try:
        import uvicorn

        from gmh_jax.serving.access import is_loopback
        from gmh_jax.serving.app import create_app
    except ModuleNotFoundError as error:
        raise InputError(f"Serving needs {error.name}. Install it with: pip install 'gmh-jax[serve]'") from None
    token = token or os.environ.get(TOKEN_VARIABLE) or None
    if token is None and not is_loopback(host):
        raise InputError(
            f"{format_option('host', host)} is reachable from other machines, so it needs a token. Set {TOKEN_VARIABLE}"
            f" or {format_option('token')} to a secret."
        )
    if token is not None and (
        len(token) < _MIN_TOKEN_LENGTH or not all("!" <= character <= "~" for character in token)
    ):
        raise InputError(f"The token must be {_MIN_TOKEN_LENGTH} or more ASCII characters, without spaces.")
    data = reasoner.predictor.data
    model = ReviewedModel(reasoner, None if verdicts is None else VerdictFile(verdicts, data, encoding))
    with _open_socket(host, port) as listener:
        _compile_searches(model.get_reasoner())
        names = [host, *parse_names(allowed_hosts), *([socket.gethostname()] if token else [])]
        app = create_app(model, token, names)
        _log.info("Serving on http://%s:%d/", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_level="warning", server_header=False, ws="none")).run([listener])


def _open_socket(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another {format_option('port')}."
        ) from None
    # asyncio sets this only on sockets that it creates. Without it, each response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _compile_searches(reasoner: Reasoner) -> None:
    """Answers one query and one batch with the default options, so that no such request waits for a compilation."""
    _log.info("Compiling the searches.")
    data = reasoner.predictor.data
    head, relation, _ = data.train[0]
    for query_count in (1, reasoner.predictor.ranker.batch_size):
        list(reasoner.predict_many([(data.entities[head], data.relations[relation], None)] * query_count))
