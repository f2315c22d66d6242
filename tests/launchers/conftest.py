import pytest
from hosts import create_hosts


@pytest.fixture
def hosts():
    with create_hosts() as hosts:
        yield hosts
