"""What the server answers to requests that the pages themselves do not make."""

import socket

import pytest

from autofuse.dashboard.server import create_app, listen
from autofuse.errors import AutofuseError
from autofuse.store.catalog import ORDERS, Catalog
from autofuse.store.store import Store
from tests.store.history import fill
from tests.store.samples import best, problem, sql

PAGES = ["/", "/workloads/1", "/models", "/models/1"] + [
    f"/shapes/{shape}/{page}" for shape in (1, 3, 4) for page in ("search", "schedule", "schedule?against=default")
]


def client(address=None, **options):
    return create_app(Catalog(address), **options).test_client()


def test_every_page_renders_on_every_kind_of_database(any_database):
    fill(any_database)
    pages = client(any_database)
    odd_queries = ["/?page=-1", "/?page=99999999999999999999", "/?sort=nonsense&q=%00%25", "/shapes/1/schedule?trial=7"]
    for path in [*PAGES, *odd_queries, *(f"/?sort={order}&reverse=1" for order in ORDERS)]:
        assert pages.get(path).status_code == 200, path
    for path in ("/workloads/9", f"/shapes/{10**30}/search", "/models/9", "/shapes/2/schedule?trial=1", "/nowhere"):
        assert pages.get(path).status_code == 404, path


def test_it_only_reads(private_database):
    fill(private_database)
    before, pages = private_database.read_bytes(), client()
    assert {pages.get(path).status_code for path in PAGES} == {200}
    assert {pages.post(path).status_code for path in PAGES} == {405}
    assert private_database.read_bytes() == before


def test_long_lists_come_in_pages():
    Store().offer_all([(problem(rows), best(rows)) for rows in range(1, 106)])
    pages = [client().get(f"/?page={page}").text for page in (1, 2)]
    assert [page.count('class="shape"') for page in pages] == [100, 5]
    assert "float32[105, 256]" in pages[0]


def test_a_record_that_does_not_replay_says_so(private_database):
    fill(private_database)
    sql(private_database, "UPDATE af_schedules SET steps = '[[\"nonsense\"]]'")
    response = client().get("/shapes/1/schedule?against=2")
    assert response.status_code == 200
    assert "does not replay" in response.text


def test_a_database_that_goes_bad_gives_a_message(private_database):
    private_database.write_text("not a database\n" * 100)
    response = client().get("/")
    assert response.status_code == 503
    assert "Move the file aside" in response.text


def test_no_page_shows_the_password(postgres_url):
    fill(postgres_url)
    pages = client(f"{postgres_url}?sslpassword=hunter2")
    for path in [*PAGES, "/shapes/99/search"]:
        text = pages.get(path).text
        assert "sslpassword=***" in text
        assert "hunter2" not in text


def test_on_loopback_it_answers_only_to_loopback_names():
    for host, status in (("localhost:9000", 200), ("127.0.0.1", 200), ("[::1]:80", 200), ("other.example", 400)):
        assert client().get("/", headers={"Host": host}).status_code == status
    assert client(loopback_only=False).get("/", headers={"Host": "other.example"}).status_code == 200


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(AutofuseError, match="another --port"):
        listen(Catalog(), "127.0.0.1", taken.getsockname()[1])
