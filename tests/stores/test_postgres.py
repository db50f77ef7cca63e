"""The connections to PostgreSQL: which one is lent, and what goes over it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from langchain_governor import Budget, StoreError
from langchain_governor.stores import postgres_wire
from langchain_governor.stores.database import open_database
from langchain_governor.stores.postgres_pool import Pool
from tests.support.ledger import PATIENCE, until
from tests.support.postgres import PgBouncer, require


@pytest.fixture
def pool(postgres_url):
    with closing(Pool(conninfo_to_dict(postgres_url))) as pool:
        yield pool


@pytest.fixture(params=["direct", "pooler"])
def url(request, postgres, postgres_url):
    if request.param == "direct":
        yield postgres_url
        return
    require("pgbouncer")
    with PgBouncer(postgres) as pooler:
        yield pooler.url(postgres_url.rpartition("/")[2])


def test_calls_one_after_another_use_one_connection(pool):
    first, second = pool.take(), pool.take()
    pool.give_back(first)
    pool.give_back(second)
    for _ in range(3):
        assert pool.take() is first
        pool.give_back(first)


def test_a_closed_connection_is_not_lent_again(pool):
    broken = pool.take()
    broken.close()
    pool.give_back(broken)
    connection = pool.take()
    assert not connection.closed
    pool.give_back(connection)


def test_one_who_waits_gets_the_first_connection_that_comes_back(pool):
    taken = [pool.take() for _ in range(8)]
    with ThreadPoolExecutor(1) as threads:
        waiter = threads.submit(pool.take)
        until(lambda: pool._pool.get_stats()["requests_waiting"])
        pool.give_back(taken[0])
        assert waiter.result(PATIENCE) is taken[0]
    for connection in taken:
        pool.give_back(connection)


def test_closing_ends_idle_connections_and_those_that_come_back(pool):
    idle, busy = pool.take(), pool.take()
    pool.give_back(idle)
    pool.close()
    assert (idle.closed, busy.closed) == (True, False)
    pool.give_back(busy)
    assert busy.closed


def test_a_connection_that_the_server_ended_refuses_no_call(postgres_url, open_desk):
    books = open_desk(postgres_url, Budget(usd=1))
    assert books.call("0.1") is None
    with psycopg.connect(postgres_url) as other:
        other.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert books.call("0.1") is None
    assert books.figures() == [("0.2", "0")]


def test_values_come_back_as_they_went(url):
    texts = ["", "it's", "\\", "?", "%s", "$1", "Zoë 😀", None, "x" * 8_000_000]  # The last fills the socket.
    with closing(open_database(url, read_only=False)) as database:
        _, rows = database.fetch(*[("SELECT CAST(? AS TEXT), 7 % 4", [text]) for text in reversed(texts)])
    assert rows == [[(text, 3)] for text in reversed(texts)]


def test_statements_beyond_those_that_are_prepared_still_run(url):
    counts = range(1, postgres_wire._MOST_PREPARED + 20)
    reads = [(f"SELECT {n}", ()) for n in counts] + [(f"SELECT 0{' + ?' * 500}", [1] * 500)]
    with closing(open_database(url, read_only=False)) as database:
        for _ in range(2):
            assert database.fetch(*reads)[1] == [[(n,)] for n in (*counts, 500)]


def test_a_write_that_fails_undoes_those_before_it(url):
    writes = [("INSERT INTO governor_schema VALUES (?)", [0]), ("SELECT no_such_column", ())]
    with closing(open_database(url, read_only=False)) as database:
        with pytest.raises(StoreError, match="no_such_column"):
            database.transact((), (), lambda now, rows, memo: writes)
        assert database.fetch(("SELECT version FROM governor_schema", ()))[1] == [[(1,)]]


def test_the_server_probes_a_silent_worker_but_not_a_poolers_shared_session(url, postgres_url):
    with closing(open_database(url, read_only=False)) as database:
        _, [[(idle,)]] = database.fetch(("SELECT current_setting('tcp_keepalives_idle')", ()))
    assert (idle == "10") is (url == postgres_url)
