"""Turns a seed into a configuration, a plan of faults and a run of random operations."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from crash import keys, model
from crash.checker import ViolationError
from crash.operations import Driver
from crash.producer import Cancel, Posting, row
from crash.simulator import ffi, lib

NOISE = random.Random(0).randbytes(1 << 16)
WIDE_PRIORITIES = (-(2**31), -(2**31) + 1, -1, -1, 0, 256, 2**31 - 1)
# The keys of rows start alike, and end or part on either side of the end of an edge or a chunk.
STEM_SIZES = (0, 0, 1, 6, 7, 13, 14, 47, 48, 200, lib.SQ_MAX_TABLE_KEY - 1)
ENDINGS = (b"", b"\0", b"a", b"\xff")


@dataclass(frozen=True)
class Shape:
    operations: int
    crash_odds: int
    backlog: int  # in entries; past it, the workload mostly consumes
    batch: int
    cache: int = 0  # a memory budget; 0 picks a tiny one
    pinned: bool = False  # consumers keep up, but for a few messages that they never ack
    queues: int = 0  # that it starts with
    stock: int = 0  # messages that the first of those starts with
    keys: Sequence = (1, 1, 2, 3)

    @property
    def bulky(self):
        return self.batch > 100


SHORT = Shape(operations=40, crash_odds=1, backlog=30, batch=5)
LONG = Shape(operations=500, crash_odds=6, backlog=80, batch=10)
DEEP = Shape(operations=150, crash_odds=25, backlog=3000, batch=300)  # outgrows the page cache
SPARSE = Shape(operations=400, crash_odds=6, backlog=150, batch=20, pinned=True)
SHAPES = (SHORT, LONG, SHORT, SPARSE, DEEP)

# These are slow, so each has only one seed in a hundred.
# It dirties more pages than a checkpoint writes at once.
VAST = Shape(operations=60, crash_odds=25, backlog=20000, batch=4000, cache=1 << 23)
# Its keys outgrow the page cache, so changed leaves are deferred.
HASHED = Shape(120, 100, backlog=9000, batch=5, queues=1, stock=2500, keys=range(1, 2501))
# Its fanouts are bulk insertions.
BROAD = Shape(60, 100, backlog=30000, batch=3, queues=1100)
# It has the memory for a sieve, and a backlog that is not read in order.
SCATTERED = Shape(100, 10, backlog=9000, batch=100, cache=1 << 20, queues=1, stock=2500)
RARE_SHAPES = {19: VAST, 39: HASHED, 59: BROAD, 79: SCATTERED}


def replay_command(seed):
    return f"PYTHONPATH=tests python -m crash.soak --seed {seed} --seeds 1"


def run_seed(seed, **overrides):
    """Returns the tally of what was checked. `overrides` replace parts of the disk's plan."""
    advice = f"Seed {seed} fails. Replay it with: {replay_command(seed)}\n"
    lib.sim_set_last_words(advice.encode())
    try:
        with Workload(seed, overrides) as workload:
            workload.run()
    except ViolationError as error:
        raise ViolationError(f"{advice}{error}") from None
    except Exception as error:
        error.add_note(advice)
        raise
    finally:
        lib.sim_set_last_words(ffi.NULL)
    return workload.tally


def choose_plan(choices, shape):
    plan = {
        "crash_odds": shape.crash_odds,
        "hiccup_odds": choices.choice([0, 0, 20]),
        "writeback_odds": choices.choice([2, 8, 50]),
    }
    trouble = choices.choice(["damage", "damage", "syncs", "calls", "memory", "both", "none"])
    if trouble == "damage":
        plan["damage_odds"] = 2 * shape.crash_odds
    if trouble in ("calls", "both"):
        plan["failure_odds"] = choices.choice([150, 400] if shape.bulky else [60, 200])
    if trouble == "memory":
        plan["memory_failure_odds"] = choices.choice([100, 300] if shape.bulky else [25, 80])
    if trouble in ("syncs", "both"):
        plan["sync_failure_odds"] = choices.choice([6, 12] if shape is SHORT else [12, 40])
    return plan


def choose_config(choices, shape):
    grows = choices.random() < 0.5
    return {
        "segment_size": choices.choice([12000, 32768] if grows else [4096, 4096, 5000, 16384]),
        "ring_size": choices.choice([8192, 32768] if grows else [4096, 4096, 8192, 16384]),
        "initial_size": 4096 * grows,
        "memory_budget": shape.cache or choices.choice([0, 1 << 16, 150_000, 260_000, 330_000]),
        "map_ring": choices.random() < 0.7,
        "sync_always": choices.random() < 0.3,
    }


class Workload(Driver):
    def __init__(self, seed, overrides):
        choices = random.Random(f"workload {seed}")
        self.shape = RARE_SHAPES.get(seed % 100, SHAPES[seed % len(SHAPES)])
        self.small_disk = choices.random() < 0.35
        self.background_share = choices.choice([0.02, 0.2, 0.2, 0.3])
        self.idle_share = choices.choice([0.1, 0.7])  # only a busy store keeps spare segments
        self.paged = choices.random() < 0.75
        self.transient_share = choices.choice([0.15, 0.15, 0.6]) if self.paged else 0.15
        self.ruled = choices.random() < 0.75  # it has more than plain queues and messages
        self.keyed = self.ruled and choices.random() < 0.8  # with tables, stacks and wide queues
        if self.shape.stock:
            self.ruled = self.keyed = True
        self.interleaving = ffi.callback("void(sim_disk *)", self._interleave)
        self.nested_error = None
        super().__init__(
            seed,
            plan=choose_plan(choices, self.shape) | overrides,
            carry_on_odds=choices.choice([60, 200, 1000]),
            **choose_config(choices, self.shape),
        )

    def run(self):
        self.open()
        if self.shape.queues:
            self.stock_up()
        for _ in range(self.shape.operations):
            if self.random.random() < self.background_share:
                self.background_operation()
            else:
                self.queue_operation()
        self.reopen()

    def stock_up(self):
        shape = self.shape
        # Each recovery makes thousands of calls, and would otherwise seldom get to its end.
        self.checker.recovery_crash_odds, self.carry_on_odds = (5000, 0), 1000
        self.troubled_opens = 2
        with self.undisturbed():
            for _ in range(shape.queues):
                self.create(model.STACK if shape.stock else b"")
            self.take_up(self.queues[0])
            keys = shape.keys if shape is HASHED else [0] * shape.stock
            self.transact([Posting(self.queues, [self.data(40)], key=key) for key in keys], [])
            self.checkpoint()

    def attempt(self, doing, *arguments, **options):
        # Storms reach the error paths deep inside a call, but no open would get through one.
        self.disk.stormy = doing != "open" and self.random.random() < 0.15
        return super().attempt(doing, *arguments, **options)

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def data(self, size):
        start = self.random.randrange(len(NOISE) - size)
        return NOISE[start : start + size]

    # Operations on queues

    def queue_operation(self):
        queues = self.queues
        if len(queues) < 3:
            return self.create_any()
        if self.shape.stock and self.random.random() < 0.5:
            return (self.replace_some if self.shape is HASHED else self.consume)(queues[0])
        crowded = sum(len(queue.messages) for queue in queues) > self.shape.backlog
        action = self.pick(
            {
                self.enqueue_any: 8 if crowded else 40,
                self.consume: 40 if self.shape.pinned else 2,
                self.fetch_any: 25,
                self.settle_any: 25,
                self.expire_any: 4,
                self.cancel_any: 2,
                self.page_any: 4 * self.paged,
                self.purge: 1.5 if crowded else 0.5,
                self.delete: 0.5,
                self.create_any: 1.5 if len(queues) < 6 else 0,
                self.transact_any: 8 * self.ruled,
                self.route_some: 25 * bool(self.model.letters),
                self.configure_any: 2 * self.ruled,
                self.declare_any: 2 * self.ruled,
                self.extend_any: 2 * self.ruled,
                self.pass_time: 4 * self.ruled,
                self.enqueue_keyed: 20 * self.keyed,
                self.look_any: 10 * self.keyed,
                self.purge_delayed: 1.5 * self.keyed,
                self.table_operation: 40 * self.keyed,
            }
        )
        return action(self.random.choice(queues))

    def create_any(self, _=None):
        size = self.random.choice([0, 10, 10, 100, 700])
        purpose = model.STACK if self.keyed and self.random.random() < 0.35 else b""
        wide = self.keyed and self.random.random() < 0.35
        self._create(purpose + self.data(size), self.random.random() < 0.8, wide)

    def _create(self, *arguments):
        known = list(self.model.queues)
        self.create(*arguments)
        queues = self.model.queues
        made = queues[-1] if queues and queues[:-1] == known else None
        if made in self.handles and self.paged and not made.is_table:
            self.page(made, lib.sq_queue_page_by, *self.choose_strategy(made))
        if made in self.handles:
            self.configure_any(made)

    def choose_policy(self, queue):
        pick, backlog = self.random.choice, self.shape.backlog
        if not self.ruled:
            return model.Policy()
        if self.shape.stock and queue is self.model.queues[0]:  # no limit may take its stock
            return super().choose_policy(queue)
        message_ttl = pick([model.NEVER] * 5 + [20])
        if queue.is_table:
            return model.Policy(message_ttl, is_table=True)
        if self.shape is BROAD:  # limits would follow each fanout with a frame for each queue
            return model.Policy(max_priority=pick([0, 2]))
        return model.Policy(
            message_ttl,
            expire_at_head_only=pick([False, False, not queue.is_stack]),
            newest_first=pick([False, *[queue.is_stack] * 4]),
            max_priority=pick([0, 2, 255]),
            dead_letters=pick([False, True, True]),
            overflow=pick([model.UNBOUNDED, *range(5)]),
            max_length=pick([pick([0, 1, 3]), backlog // 5, backlog // 2, model.NEVER]),
            max_bytes=pick([3000, model.NEVER, model.NEVER]),
            max_deliveries=pick([0, 0, 1, 2]),
        )

    def configure_any(self, queue):
        self.configure(queue, self.choose_policy(queue))

    def declare_any(self, _):
        numbers = list(self.model.declarations)
        if len(numbers) > self.random.randrange(4):
            self.undeclare(self.random.sample(numbers, self.random.randint(1, len(numbers))))
        else:
            self.declare(self.data(self.random.choice([1, 48, 49, 700])))

    def choose_strategy(self, queue):
        pick = self.random.choice
        name = pick(["sq_strategy_v1"] * 4 + ["sq_strategy_v2", "sim_erratic"])
        settings = [pick([1, 8, 2048]), pick([0, 100, 4096]), pick([False, False, True])]
        if not self.paged or queue.wide or queue.is_stack or queue.is_table:
            return super().choose_strategy(queue)
        return ffi.addressof(lib, name), ffi.new("sq_v1_settings *", settings)

    def page_any(self, queue):
        target = self.random.choice([0, 0, 5, lib.SQ_UNLIMITED])
        choices = [
            (lib.sq_queue_page_by, *self.choose_strategy(queue)),
            (lib.sq_queue_pin_ram_target, target),
            (lib.sq_queue_pin_ram_target, target),
            (lib.sq_queue_page_out,),
        ]
        self.page(queue, *self.random.choice(choices))

    def body(self, batched):
        if batched and self.shape.bulky:
            return self.data(self.random.randrange(8))
        beyond_ring_and_segment = min(self.config.ring_size + self.config.segment_size, 32768)
        most = self.pick({1: 5, 60: 40, 400: 40, 2000: 12, beyond_ring_and_segment * 3 // 2: 4})
        return self.data(self.random.randrange(most))

    def span(self, odds):
        """A delay or a lease, or else 0."""
        return self.random.randrange(1, 20) if self.ruled and self.random.random() < odds else 0

    def posting(self, queue, most=1):
        chance, queues = self.random.random, self.queues
        targets = [queue]
        if chance() < 0.35:
            least = max(2, len(queues) - 100)
            targets = self.random.sample(queues, self.random.randint(least, len(queues)))
            self.tally["bulk fanouts"] += len(targets) > 1024
        ttl = self.random.randrange(30) if chance() < 0.15 else model.NEVER
        most = most if ttl == model.NEVER else min(most, SHORT.batch)
        batched = most > 1 and chance() < (0.8 if self.shape.bulky else 0.3)
        priorities = [0, 0, 1, 7, self.random.randrange(256)]
        if any(target.wide for target in targets):
            priorities += [*WIDE_PRIORITIES, self.random.randrange(-(2**31), 2**31)]
        return Posting(
            targets,
            [self.body(batched) for _ in range(self.random.randint(2, most) if batched else 1)],
            envelope=self.data(self.random.choice([0, 0, 9])),
            ttl=ttl,
            delay=self.span(0.15),
            due_at=self.clock[0] + self.span(0.3),
            priority=self.random.choice(priorities),
            persistent=chance() >= self.transient_share,
        )

    def with_any_key(self, posting, odds=0.5):
        if not self.ruled or len(posting.bodies) > 1 or self.random.random() > odds:
            return posting
        posting = posting._replace(key=self.random.choice(self.shape.keys))
        if not self.keyed:
            return posting
        use = self.pick({lib.SQ_KEY_REPLACES: 3, lib.SQ_KEY_NAMES: 2, lib.SQ_KEY_IF_ABSENT: 1})
        return posting._replace(key_use=use, window=self.span(0.5) * self.random.choice([1, 9]))

    def selector(self, queue):
        """An id and a key, of which one is 0. If both are, they name nothing."""
        if queue.is_table:
            return 0, keys.key_of(self.key_text(queue))
        if self.keyed and self.random.random() < 0.5:
            return 0, self.random.choice(self.shape.keys)
        return self.random.choice([0, *queue.messages]), 0

    def enqueue_any(self, queue):
        self.post(self.with_any_key(self.posting(queue, self.shape.batch)))

    def enqueue_keyed(self, queue):
        self.post(self.with_any_key(self.posting(queue), odds=1))

    def replace_some(self, queue):
        keys = self.random.choices(self.shape.keys, k=self.random.choice([1, 5, 20]))
        self.transact([Posting([queue], [self.data(9)], key=key) for key in keys], [])

    def transact_any(self, queue):
        pick, queues = self.random.choice, self.queues
        often = [queue] * 6 + self.model.queues  # so that steps meet
        steps = [self.any_step(pick(often)) for _ in range(pick([0, 1, 2, 4, 6]))]
        held = [(queue, id_) for queue in queues for id_ in queue.held if id_ % 7]
        self.transact(steps, self.random.sample(held, min(len(held), pick([0, 1, 5]))))

    def any_step(self, queue):
        if self.keyed and self.random.random() < 0.3:
            step = self.pick({lib.SQ_CANCEL: 1, lib.SQ_CANCEL_IF_THERE: 3})
            return Cancel([queue], *self.selector(queue), step)
        return self.any_row(queue) if queue.is_table else self.with_any_key(self.posting(queue))

    def route_some(self, _):
        for _ in range(self.random.choice([1, 2, 6])):
            count = min(len(self.queues), self.random.choice([0, 1, 1, 1, 2, 3]))
            history = self.data(self.random.choice([0, 30, 30, 600]))
            if not self.move_letter(self.random.sample(self.queues, count), history):
                break

    def fetch_any(self, queue):
        self.fetch(queue, self.random.choice([1, 3, self.shape.batch]), self.span(0.3))

    def extend_any(self, queue):
        if queue.held:
            self.extend_lease(queue, self.random.choice(list(queue.held)), self.span(0.8))

    def pass_time(self, _):
        self.clock[0] += self.random.randrange(8)

    def settle_any(self, _):
        """Some messages stay unacked for long, and pin segments until a repack moves them."""
        holding = [queue for queue in self.queues if queue.held]
        if holding:
            queue = self.random.choice(holding)
            share = self.random.choice([0.5, 1])
            patient = self.random.random() < (0.99 if self.shape.pinned else 0.9)
            ids = [id_ for id_ in sorted(queue.held) if id_ % 7 or not patient]
            ids = [id_ for id_ in ids if self.random.random() < share]
            how = self.pick({lib.SQ_ACK: 8, lib.SQ_REJECT: 2, lib.SQ_REQUEUE: 3})
            self.settle(queue, ids, how, self.span(0.4) if how == lib.SQ_REQUEUE else 0)

    def consume(self, queue):
        taken = self.fetch(queue, 2 * self.shape.batch)
        if queue in self.handles:
            self.settle(queue, [message.id for message in taken if message.id % 7])

    def expire_any(self, queue):
        self.clock[0] += self.random.randrange(15)
        self.sweep(queue, self.random.choice([2, 1000]))

    def cancel_any(self, queue):
        self.cancel(queue, *self.selector(queue))

    def peek_any(self, queue):
        self.peek(queue, *self.selector(queue))

    def look_any(self, queue):
        pick = self.random.choice
        looks = [
            lambda: self.peek_any(queue),
            lambda: self.browse(queue, 8, of_delayed=pick([False, True])),
            lambda: self.find_receipt(queue, pick([*queue.held, self.selector(queue)[0]])),
        ]
        pick(looks)()

    # Operations on tables

    def table_operation(self, _):
        if len(self.tables) < self.random.choice([1, 1, 1, 2]):
            return self._create(model.TABLE)
        action = self.pick(
            {
                lambda table: self.post(self.any_row(table)): 30,
                self.transact_any: 12,
                self.cancel_any: 8,
                self.peek_any: 4,
                self.list_any: 8,
                self.expire_any: 3,
                self.configure_any: 1,
                self.purge: 1,
                self.delete: 0.5,
            }
        )
        return action(self.random.choice(self.tables))

    def key_text(self, table):
        pick = self.random.choice
        if table.messages and self.random.random() < 0.4:
            return keys.text_of(pick(table.ready()))
        return pick([NOISE, NOISE, bytes(1024)])[: pick(STEM_SIZES)] + pick(ENDINGS)

    def any_row(self, table):
        use = self.pick({lib.SQ_KEY_REPLACES: 4, lib.SQ_KEY_IF_ABSENT: 1})
        ttl = self.random.choice([model.NEVER] * 4 + [0, self.random.randrange(30)])
        return row(table, self.key_text(table), self.body(False), key_use=use, ttl=ttl)

    def list_any(self, table):
        start = self.key_text(table)[: self.random.choice([0, 7, 1024])]
        self.list_keys(table, start, self.random.choice([0, len(start) // 2, len(start)]))

    # Background work

    def background_operation(self):
        action = self.pick(
            {
                self.sync: 6,
                self.flush: 3,
                self.work: 9,
                self.busy_checkpoint: 3 * self.idle_share,
                self.restart: 0.5,
                self.squeeze: 3 if self.small_disk else 0,
            }
        )
        action()

    def squeeze(self):
        """Another program fills the disk, or leaves a little room. Or a limit is reached."""
        size = lib.sim_disk_used(self.disk) + self.random.choice([0, 0, 4096, 20000, 300000])
        by_limit = self.random.random() < 0.15
        self.disk.plan.capacity = 0 if by_limit else size
        if by_limit or self.config.disk_limit:
            self.close()
            self.config.disk_limit = size * by_limit
            self.open()

    def work(self):
        idle, commit = self.random.random() < self.idle_share, self.random.random() < 0.5
        for _ in range(self.random.choice([1, 3, 12])):
            self._allow_interleaving()
            if not self.step(idle, commit):
                break

    def busy_checkpoint(self):
        self._allow_interleaving()
        self.checkpoint()

    def restart(self):
        self.close()
        for name, value in choose_config(self.random, self.shape).items():
            setattr(self.config, name, value)
        self.open()

    # Calls that another thread makes while a checkpoint has dropped the lock

    def _allow_interleaving(self):
        # On a full disk the inner call would wait for the outer one.
        if not self.small_disk and self.random.random() < 0.5:
            self.disk.before_call = self.interleaving

    def _interleave(self, disk):
        if self.nested or self.nested_error or not lib.sim_can_interleave(self.store):
            return
        if self.random.random() < 0.3:
            self.nested = True
            outer_call, self.call = self.call, ffi.new("sq_call *")
            try:
                self.doing = "checkpoint"
                with self.undisturbed(unwatched=False):
                    self.check_images()
                    self.queue_operation()
                self.tally["interleaved"] += 1
            except BaseException as error:  # it cannot pass through the C frames
                self.nested_error = error
            self.nested, self.call = False, outer_call
            lib.sim_starve(disk)

    def conclude(self, status, confirms=None, commits=True):
        if not self.nested:
            self.disk.before_call = ffi.NULL
            if self.nested_error:
                raise self.nested_error
        return super().conclude(status, confirms, commits)
