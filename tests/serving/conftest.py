import contextlib
import socket
import threading

import pytest
import uvicorn

from gmh_jax.serving.app import create_app
from gmh_jax.serving.reviewed_model import ReviewedModel
from gmh_jax.serving.verdict_file import VerdictFile


@pytest.fixture
def verdict_path(tmp_path):
    return tmp_path / "verdicts.csv"


@pytest.fixture
def start_server(verdict_path):
    """Returns a function that serves a Reasoner on a free loopback port, and returns its URL."""
    with contextlib.ExitStack() as stack:

        def start_server(reasoner, records_verdicts=True, **options):
            verdicts = VerdictFile(verdict_path, reasoner.predictor.data) if records_verdicts else None
            app = create_app(ReviewedModel(reasoner, verdicts), **options)
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start_server
