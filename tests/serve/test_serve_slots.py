"""The bound on fetches."""

import asyncio

from spillq.amqp._broker import slots
from spillq.amqp._broker.slots import Slots


async def use(bound, served, name, turns=0):
    async with bound:
        served.append(name)
        for _ in range(turns):
            await asyncio.sleep(0)
        served.append(name)


def test_a_line_of_brief_tasks_goes_through_in_one_turn_of_the_loop():
    async def main():
        bound, served = Slots(1), []
        async with bound:
            tasks = [asyncio.create_task(use(bound, served, n)) for n in range(50)]
            await asyncio.sleep(0)
            assert served == []
        await asyncio.sleep(0)
        assert all(task.done() for task in tasks)

    asyncio.run(main())


def test_tasks_that_wait_keep_to_the_bound_and_to_their_order():
    async def main():
        bound, served = Slots(1), []
        await asyncio.gather(*(use(bound, served, n, turns=2) for n in range(200)))
        assert served == [n // 2 for n in range(400)]

    asyncio.run(main())


def test_a_task_that_is_cancelled_once_it_is_woken_passes_its_turn_on(monkeypatch):
    async def main():
        bound, served = Slots(1), []
        async with bound:
            first, second = (asyncio.create_task(use(bound, served, n)) for n in range(2))
            await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait_for(second, 10)
        assert served == [1, 1]

    monkeypatch.setattr(slots, "WOKEN", 1)
    asyncio.run(main())
