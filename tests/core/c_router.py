"""The C core's router, driven through its public header with no store around it."""

import random
from pathlib import Path

import msgspec
import native

ffi, lib = native.load(
    [Path(__file__).with_name("router_probe.c")],
    headers=[native.PUBLIC_HEADER.with_name("spillq_routing.h")],
    cdef="""
        extern long live_allocations, allocation_calls, allocations_until_failure;
        size_t most_filed_together(const sq_binding *binding);
        size_t longest_chain(const sq_binding *binding);
    """,
    link_flags=["-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free"],
)


def packed(table):
    """Bytes are taken to be packed already."""
    if isinstance(table, bytes):
        return table
    return msgspec.msgpack.encode(table) if table else b""


def unspan(span):
    return ffi.buffer(ffi.cast("char *", span.data), span.size)[:]


def described(binding):
    facts = lib.sq_binding_describe(binding)
    names = (unspan(each).decode() for each in (facts.source, facts.destination, facts.key))
    source, destination, key = names
    return source, destination, facts.to_exchange, key, unspan(facts.arguments)


class Router:
    """A call that changes something returns its status. Leaving the block must free everything."""

    def __init__(self, seed=0):
        chance = random.Random(seed)
        words = [chance.getrandbits(64) for _ in range(4)]
        self.call, self.kept, self.queue_names = ffi.new("sq_call *"), [], []
        self.live_before = lib.live_allocations
        made = ffi.new("sq_router **")
        assert lib.sq_router_new([{"words": words}], made, self.call) == lib.SQ_OK
        self.handle = made[0]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        lib.sq_router_free(self.handle)
        assert lib.live_allocations == self.live_before

    def span(self, value):
        data = value.encode() if isinstance(value, str) else value
        self.kept = [*self.kept[-20:], ffi.from_buffer(data)]
        return self.kept[-1], len(data)

    def add_queue(self, name):
        self.queue_names.append(name)
        pointer = ffi.cast("void *", len(self.queue_names) - 1)
        return lib.sq_router_add_queue(self.handle, self.span(name), pointer, self.call)

    def add_exchange(self, name, type, alternate=None):
        kind = getattr(lib, f"SQ_EXCHANGE_{type.upper()}")
        spare = ffi.NULL if alternate is None else [self.span(alternate)]
        return lib.sq_router_add_exchange(self.handle, self.span(name), kind, spare, self.call)

    def remove(self, name, is_exchange):
        remove = lib.sq_router_remove_exchange if is_exchange else lib.sq_router_remove_queue
        remove(self.handle, self.span(name))

    def free_orphans(self, most):
        numbers = ffi.new("uint64_t[]", most)
        return ffi.unpack(numbers, lib.sq_router_free_orphans(self.handle, numbers, most))

    def facts(self, source, destination, to_exchange=False, key="", arguments=None, number=0):
        ends = self.span(source), self.span(destination)
        return [(*ends, to_exchange, self.span(key), self.span(packed(arguments)), number)]

    def bind(self, *binding, **more):
        return lib.sq_router_bind(self.handle, self.facts(*binding, **more), self.call)

    def find(self, *binding, **more):
        return lib.sq_router_find_binding(self.handle, self.facts(*binding, **more))

    def bindings(self, exchange):
        binding, found = lib.sq_router_first_binding(self.handle, self.span(exchange)), []
        while binding:
            found.append(described(binding))
            binding = lib.sq_binding_next(binding)
        return found

    def route(self, exchange, key="", headers=None):
        """The names of the queues, or else the status. `matched` gets the bindings."""
        self.matched = []
        on_match = ffi.callback(
            "void(void *, const sq_binding *)",
            lambda _, binding: self.matched.append(described(binding)),
        )
        spans = map(self.span, (exchange, key, packed(headers)))
        request = dict(zip(("exchange", "key", "headers"), spans, strict=True), on_match=on_match)
        route, calls = ffi.new("sq_route *"), lib.allocation_calls
        status = lib.sq_router_route(self.handle, [request], route, self.call)
        assert lib.allocation_calls == calls
        if status != lib.SQ_OK:
            return status
        pointers = (route.queues[i] for i in range(route.count))
        return sorted(self.queue_names[int(ffi.cast("uintptr_t", each))] for each in pointers)
