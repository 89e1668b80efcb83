"""A store on the simulated disk with no model beside it, for tests that judge for themselves."""

import contextlib

from crash.producer import Native, Posting
from crash.simulator import describe, ffi, lib

NEVER = 2**63 - 1


def must(function, *arguments):
    call = ffi.new("sq_call *")
    status = function(*arguments, call)
    assert status == lib.SQ_OK, describe(status, call)


def rows_after_recovery(image, config):
    """All that a reopen finds. Images of that recovery are left on the disk."""
    readout = ffi.new("sim_readout *")
    lib.sim_recover(image, config, False, False, readout)
    assert readout.status == lib.SQ_OK, describe(readout.status, readout.call)
    rows = ffi.buffer(readout.rows, readout.size)[:]
    lib.sim_readout_free(readout)
    return rows


class BareStore(contextlib.AbstractContextManager):
    def __init__(self, **config):
        self.clock = ffi.new("int64_t *", 1)
        sizes = {"segment_size": 1 << 20, "ring_size": 1 << 20, "memory_budget": 1 << 24}
        fixed = {"store_id": 7, "manual_clock": self.clock, "map_ring": True}
        self.config = ffi.new("sq_config *", sizes | fixed | config)
        self.disk, self.queues, self.routes = lib.sim_disk_new(1), [], ffi.new("sq_routes **")
        opened = ffi.new("sq_store **")
        must(lib.sq_store_open, ffi.addressof(self.disk.table), self.config, opened)
        self.store = opened[0]

    def __exit__(self, *_):
        must(lib.sq_store_close, self.store)
        for queue in self.queues:
            lib.sq_queue_release(queue)
        lib.sq_store_free(self.store)
        lib.sq_routes_free(self.routes[0])
        lib.sim_disk_free(self.disk)

    def create(self, flags=0, **policy):
        made = ffi.new("sq_queue **")
        must(lib.sq_queue_create, self.store, lib.SQ_DURABLE | flags, [ffi.NULL, 0], made)
        policy = ffi.new("sq_policy *", {"message_ttl": NEVER} | policy)
        must(lib.sq_queue_set_policy, made[0], policy[0])
        self.queues.append(made[0])
        return made[0]

    def create_v1(self, **policy):
        queue = self.create(**policy)
        must(lib.sq_queue_page_by, queue, ffi.addressof(lib, "sq_strategy_v1"), ffi.NULL)
        return queue

    def send_letters(self, source, target):
        """Has the store move the dead letters of one queue, which it can do for only one."""
        names = [[ffi.from_buffer(name), len(name)] for name in (b"source", b"target")]
        must(lib.sq_routes_new, ffi.new("sq_hash_seed *"), self.routes)
        must(lib.sq_router_add_queue, lib.sq_routes_router(self.routes[0]), names[1], target)
        must(lib.sq_store_use_routes, self.store, self.routes[0])
        key = ffi.new("sq_bytes *", names[1])
        route = ffi.new("sq_dead_letter_route *", {"queue": names[0], "key": key})
        must(lib.sq_queue_set_dead_letter_route, source, route)

    def stats(self):
        stats = ffi.new("sq_store_stats *")
        must(lib.sq_store_get_stats, self.store, stats)
        return stats

    def compact(self):
        progress, done = ffi.new("sq_compaction *"), ffi.new("bool *")
        while not done[0]:
            must(lib.sq_store_compact, self.store, progress, done)

    def enqueue(self, queues, bodies, **options):
        """Returns the first id."""
        buffers = [ffi.from_buffer(body) for body in bodies]
        spans = ffi.new("sq_bytes[]", [[buffer, len(buffer)] for buffer in buffers])
        messages = {"bodies": spans, "count": len(bodies), "ttl": NEVER, "persistent": True}
        verdicts, first = ffi.new("uint8_t[]", len(queues)), ffi.new("uint64_t *")
        messages = ffi.new("sq_messages *", messages | options)
        must(lib.sq_enqueue, self.store, queues, len(queues), messages, verdicts, first)
        return first[0]

    def transact(self, postings):
        """Takes pairs of a queue and a body, and returns their ids."""
        assert self.try_steps([Posting([queue], [body]) for queue, body in postings]) == lib.SQ_OK
        return [posting.first_id for posting in self.latest_steps]

    def try_steps(self, steps):
        """Returns the status of a transaction of postings and cancels, whose queues are handles."""
        natives = [Native(step, step.queues) for step in steps]
        made = self.latest_steps = ffi.new("sq_posting[]", [native.step for native in natives])
        return lib.sq_transact(self.store, made, len(made), ffi.NULL, 0, ffi.new("sq_call *"))

    def count_items(self):
        count = ffi.new("uint64_t *")
        must(lib.sq_store_checkpoint, self.store)
        must(lib.sim_count_items, self.store, count)
        return count[0]

    def fetch(self, queue, count):
        """Returns the receipts and the bodies."""
        limits = ffi.new("sq_fetch_limits *", {"count": count, "body_bytes": 2**63})
        deliveries = ffi.new("sq_deliveries *")
        must(lib.sq_fetch, queue, limits, deliveries)
        taken = deliveries.items[0 : deliveries.count]
        receipts = ffi.new("sq_receipt[]", [each.receipt for each in taken])
        payloads = [lib.sq_payload_bytes(each.payload) for each in taken]
        bodies = [ffi.buffer(payload.data, payload.size)[:] for payload in payloads]
        lib.sq_deliveries_free(deliveries)
        return receipts, bodies

    def settle(self, queue, receipts, how=lib.SQ_ACK):
        must(lib.sq_settle, queue, how, receipts, len(receipts))

    @contextlib.contextmanager
    def contended(self, meanwhile):
        """Has every call pause wherever it can, and runs `meanwhile` in each pause."""
        errors = []

        @ffi.callback("void(void)", onerror=lambda _, error, __: errors.append(error))
        def callback():
            meanwhile()

        lib.sim_contend(self.store, callback)
        try:
            yield
        finally:
            lib.sim_contend(self.store, ffi.NULL)
        if errors:
            raise errors[0]

    def files(self):
        """Those that a kill at this moment would leave, by name."""
        image, names, found = lib.sim_image(self.disk, lib.SIM_KILL), [], {}
        disk = ffi.addressof(image.table)
        note = ffi.callback("void(void *, const char *)", lambda _, n: names.append(ffi.string(n)))
        disk.list(disk, note, ffi.NULL)
        for name in names:
            file = disk.open(disk, name, False)
            data = found[name.decode()] = bytearray(disk.size(disk, file))
            disk.read(disk, file, ffi.from_buffer(data), len(data), 0)
        lib.sim_disk_free(image)
        return found

    def rows(self):
        """What a reopen would find after a kill at this moment."""
        image = lib.sim_image(self.disk, lib.SIM_KILL)
        rows = rows_after_recovery(image, self.config)
        lib.sim_disk_free(image)
        return rows
