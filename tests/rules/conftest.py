import pytest


@pytest.fixture(params=["v2", "v1", "lazy"])
def paging(request):
    return request.param


@pytest.fixture
def dead(store):
    """The queue that the exchange "dlx" sends everything to."""
    store.declare_exchange("dlx", "fanout")
    queue = store.declare_queue("dead")
    store.bind("dlx", "dead")
    return queue
