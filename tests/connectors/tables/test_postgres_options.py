import pytest

from rainband import UsageError
from rainband.connectors import FromEnvironment, read_postgres, write_postgres
from tests.brokers import free_port
from tests.connectors.tables.support import write


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hun@ter2@127.0.0.1/shop",
        "postgresql://ann:hun/ter2@127.0.0.1/shop",
        "postgresql://ann:hun%zzter2@127.0.0.1/shop",
        "host=127.0.0.1 password=hun ter2",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(UsageError, match="Give Postgres's URL as") as raised:
        write_postgres(url, "t")
    assert "ter2" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    "make", [lambda url: write_postgres(url, "t"), lambda url: read_postgres(url, "", key="k")]
)
def test_a_password_may_not_travel_to_a_cluster(make):
    for url in ("postgresql://ann:hunter2@127.0.0.1/shop", "host=127.0.0.1 password=hunter2"):
        with pytest.raises(UsageError, match="would travel to Storm") as raised:
            make(url).check_for_cluster()
        assert "hunter2" not in str(raised.value)
    make("postgresql://ann@127.0.0.1/shop").check_for_cluster()
    make(FromEnvironment("ONLY_ON_THE_SUPERVISORS")).check_for_cluster()


def test_a_scheme_may_name_a_driver_and_another_scheme_is_named_as_the_fault():
    with pytest.raises(UsageError, match=r"Cannot connect to Postgres at 127"):
        write([1], write_postgres(f"postgresql+psycopg://127.0.0.1:{free_port()}", "t"))
    with pytest.raises(UsageError, match="wrong scheme") as raised:
        write_postgres("jdbc:postgresql://127.0.0.1/shop?password=hunter2", "t")
    assert "ter2" not in str(raised.value)


def test_a_server_that_has_never_answered_is_not_awaited():
    with pytest.raises(UsageError, match=r"Cannot connect to Postgres at 127.*Check the URL"):
        write([1], write_postgres(f"postgresql://127.0.0.1:{free_port()}", "t"))


@pytest.mark.parametrize("table", ["", "a.", "é" * 32, "a\0b"])
def test_a_name_that_postgres_would_change_is_refused(table):
    with pytest.raises(UsageError, match="1 to 63 bytes"):
        write_postgres("postgresql://127.0.0.1", table)


@pytest.mark.parametrize(
    ("query", "advice"),
    [("public.shops", r"SELECT \* FROM public.shops"), ("SELECT %s AS id", r"Write \$1")],
)
def test_a_query_in_another_librarys_style_is_refused_with_the_remedy(query, advice):
    with pytest.raises(UsageError, match=advice):
        read_postgres("postgresql://127.0.0.1", query, key="id", parameters=[1])
