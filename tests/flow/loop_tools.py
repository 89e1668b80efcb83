import asyncio
import functools

from store_tools import PATIENCE


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)
