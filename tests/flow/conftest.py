import threading

import pytest
from store_tools import PATIENCE


@pytest.fixture
def in_thread():
    """Starts a function in a thread, and gives a function that returns its result or raises."""
    started = []

    def in_thread(function, *arguments, **options):
        outcome = []

        def run():
            try:
                outcome.append(function(*arguments, **options))
            except Exception as error:
                outcome.append(error)

        def result():
            thread.join(PATIENCE)
            if isinstance(outcome[0], Exception):
                raise outcome[0]
            return outcome[0]

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        started.append(thread)
        return result

    yield in_thread
    for thread in started:
        thread.join(PATIENCE)
