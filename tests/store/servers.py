"""Fixtures that give a test a database of its own, on each kind of server."""

import os
import uuid

import pytest


@pytest.fixture
def postgres_url():
    """A new, empty database on the server that AUTOFUSE_TEST_POSTGRES names."""
    server = os.environ.get("AUTOFUSE_TEST_POSTGRES")
    if not server:
        pytest.skip("needs a PostgreSQL superuser's URL in AUTOFUSE_TEST_POSTGRES")
    from sqlalchemy import make_url

    from tests.store.samples import sql

    name = f"autofuse_test_{uuid.uuid4().hex}"
    sql(server, f"CREATE DATABASE {name}")
    yield make_url(server).set(database=name).render_as_string(hide_password=False)
    sql(server, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def any_database(request, private_database):
    return str(private_database) if request.param == "sqlite" else request.getfixturevalue("postgres_url")
