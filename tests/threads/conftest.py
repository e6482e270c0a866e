import pytest
from local_postgres import private_postgres

from glassloop import open_checkpointer


@pytest.fixture(scope="session")
def postgres():
    with private_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _postgres_database(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "threads.db")
    address = request.getfixturevalue("_postgres_database")
    with open_checkpointer(address) as saver:
        for table in [*saver.TABLES, "glassloop_inbox"]:
            saver.query(f"DELETE FROM {table}")
    return address


@pytest.fixture
def saver(where):
    with open_checkpointer(where) as saver:
        yield saver
