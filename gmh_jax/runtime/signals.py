"""Defers SIGINT and SIGTERM until the training state can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yields a list that collects the signals received. On exit, raises the first under the original handlers."""
    received_signals: list[int] = []
    # Only the main thread may set handlers, and a handler that was set outside Python (None) could not be restored.
    is_main_thread = threading.current_thread() is threading.main_thread()
    original_handlers = {
        signal_number: signal.signal(signal_number, lambda number, _frame: received_signals.append(number))
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and signal.getsignal(signal_number) not in (None, signal.SIG_IGN)
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in original_handlers.items():
            signal.signal(signal_number, handler)
    if received_signals:
        signal.raise_signal(received_signals[0])
