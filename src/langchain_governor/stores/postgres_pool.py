"""A pool of connections to PostgreSQL that lends the last one used first."""

import threading
from typing import Any

from psycopg_pool import ConnectionPool

from langchain_governor.stores.postgres_wire import ANSWER_SECONDS, Connection

CONNECTIONS = 8


class Pool:
    """psycopg's pool, with one connection kept at hand.

    That pool lends its connections in rotation, so calls made one after another would each meet a server
    process that has gone cold.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=options,
            min_size=1,
            max_size=CONNECTIONS,
            num_workers=1,
            timeout=ANSWER_SECONDS,
            name="langchain-governor",
            open=True,
        )
        self._lock = threading.Lock()
        self._at_hand: Connection | None = None
        self._waiting = 0

    def take(self) -> Connection:
        """Return a connection, waiting for one if need be."""
        with self._lock:
            connection, self._at_hand = self._at_hand, None
            if connection:
                return connection
            self._waiting += 1
        try:
            return self._pool.getconn()
        finally:
            with self._lock:
                self._waiting -= 1

    def give_back(self, connection: Connection) -> None:
        """Take back a connection that is idle or closed. One who waits gets it: it may be the only one."""
        with self._lock:
            if not (self._at_hand or self._waiting or connection.closed or self._pool.closed):
                self._at_hand = connection
                return
        self._pool.putconn(connection)

    def close(self) -> None:
        """Close the idle connections now, and the others as they come back."""
        self._pool.close()
        with self._lock:
            connection, self._at_hand = self._at_hand, None
        if connection:
            connection.close()
