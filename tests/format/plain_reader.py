"""Reads a store by docs/format.md alone, which keeps that page complete and true."""

import contextlib
import functools
import itertools
import operator
import struct
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

NEVER = 2**63 - 1
NO_PAGE = 2**32 - 1
PAGE = 4096
READY, GHOST, DYING, DELAYED = 1, 8, 16, 32
TIMED = 64
KEYED, LISTED = 4, 8
BY_ID = 2**61
FIRST_WIDE, FIRST_INNER_NODE = 2**47, 2**48


def crc_of_byte(state):
    for _ in range(8):
        state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state


CRC_TABLE = [crc_of_byte(byte) for byte in range(256)]


def crc(seed, data):
    state = seed ^ 0xFFFFFFFF
    for byte in data:
        state = CRC_TABLE[(state ^ byte) & 0xFF] ^ state >> 8
    return state ^ 0xFFFFFFFF


@dataclass
class Entry:
    where: int
    shared: bool
    size: int
    checksum: int
    body_size: int
    deliveries: int
    enqueued_at: int
    deadline: int
    priority: int
    mark: int = READY
    reason: int = 0
    due: int = 0
    history: int = 0
    listed_as: bytes | None = None


def signed(number):
    """From its lowest 32 bits."""
    return (number + 2**31) % 2**32 - 2**31


NUMBERS = dict(zip("tbBsUuIilLTfd", "?bBhhHiIqqQfd", strict=True))


def field_value(table):
    kind = chr(table.take(1)[0])
    if kind in NUMBERS:
        layout = struct.Struct(f">{NUMBERS[kind]}")
        return layout.unpack(table.take(layout.size))[0]
    if kind == "D":
        places, digits = struct.unpack(">Bi", table.take(5))
        return digits / 10.0**places
    if kind == "V":
        return None
    content = table.take(int.from_bytes(table.take(4)))
    if kind in "FA":
        return field_values(content, kind == "F")
    with contextlib.suppress(UnicodeDecodeError):
        return content.decode() if kind == "S" else content
    return content


def field_values(data, are_named):
    table, names, values = Contents(data), [], []
    while table.at < len(data):
        if are_named:
            names.append(table.take(table.take(1)[0]).decode(errors="backslashreplace"))
        values.append(field_value(table))
    return dict(zip(names, values, strict=True)) if are_named else values


def headers_in(fields):
    if 8 in fields:
        offset, size = struct.unpack("<II", fields[8])
        return field_values(fields[2][offset : offset + size], are_named=True)
    return msgspec.msgpack.decode(fields[1]) if 1 in fields else None


class Contents:
    def __init__(self, data):
        self.data, self.at, self.offset = data, 0, 0

    def take(self, size):
        self.at += size
        return self.data[self.at - size : self.at]

    def varint(self):
        value = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
        return value | byte << shift

    def varints(self, count):
        return [self.varint() for _ in range(count)]

    def runs(self):
        while count := self.varint():
            yield count, signed(self.varint()), self.varint()

    def messages(self):
        return [key for run in self.runs() for key in keys_of(*run)]

    def targets(self, count):
        """The queue, lane, flags and life of each that a replay has."""
        found = [self.varints(3) for _ in range(count)]
        return [
            (queue, signed(placing >> 3), placing & 7, life)
            for queue, placing, life in found
            if not placing & 1
        ]


def keys_of(count, lane, first):
    """They sort as their entries do."""
    return [(255 - lane, first + i) for i in range(count)]


def slot_of(queue, digest):
    return (int.from_bytes(digest[:8], "little") + queue) % 2**64


def edge_for(key, depth):
    rest = key[7 * depth :]
    return int.from_bytes(rest[:7].ljust(7, b"\0") + bytes([min(len(rest), 8)]), "big")


def full_name(member):
    return (member["namespace"], member["name"]) if "namespace" in member else member["name"]


def contents_if_any(file):
    return file.read_bytes() if file.exists() else b""


class PlainReader:
    def __init__(self, path):
        self.path = Path(path)
        self.index = contents_if_any(self.path / "spillq.index")
        self.files = {int(file.stem, 16): file.read_bytes() for file in self.path.glob("*.seg")}
        self.generation_of, self.definitions, self.generations, self.shared = {}, {}, {}, {}
        self.declarations, self.keyed, self.outbox = {}, {}, []
        self.seen, self.key_texts, self.edges, self.listed = {}, {}, {}, []
        self.stated, self.counted, self.kinds = Counter(), Counter(), set()
        self.segments, self.pages, self.replayed = [], set(), set()
        self.read_root()

    def read_root(self):
        data = (self.path / "spillq.root").read_bytes()
        copies = [
            copy
            for copy in (data[:PAGE], data[PAGE:])
            if copy[:12] in (b"spillq\0\n\1\0\0\0", b"spillq\0\n\2\0\0\0")
            and struct.pack("<I", crc(0, copy[:12] + bytes(4) + copy[16:])) == copy[12:16]
        ]
        root = max(copies, key=lambda copy: struct.unpack_from("<Q", copy, 16))
        self.salt = crc(0, root[32:40])
        (position,) = struct.unpack_from("<Q", root, 40)
        words, self.epoch, level, closed = struct.unpack_from("<IIBB", root, 136)
        self.version = root[8]
        (self.wide_generations,) = struct.unpack_from("<Q", root, 168)
        self.walk(root[64:128], level)
        self.outbox = [run for _, run in sorted(self.outbox)]
        assert self.pages == self.read_map(root[128:136], words)
        self.check_counts()
        self.check_tries()
        if not closed:
            self.replay(position)

    # ---- The index ----

    def page(self, link):
        number, checksum = struct.unpack("<II", link)
        data = self.index[number * PAGE : (number + 1) * PAGE]
        assert crc(0, data) == checksum
        return data

    def read_map(self, link, words):
        bits = b""
        while len(bits) < 8 * words:
            data = self.page(link)
            link, bits = data[:8], bits + data[8:]
        return {page for page in range(64 * words) if bits[page // 8] >> page % 8 & 1}

    def walk(self, slot, level):
        (number,) = struct.unpack_from("<I", slot, 16)
        if number == NO_PAGE:
            return None
        data = self.page(slot[16:24])
        self.pages.add(number)
        count, stated_level = struct.unpack_from("<HB", data, 4)
        assert (count, stated_level) == (struct.unpack_from("<H", slot, 58)[0], level)
        if level:
            sums = [self.walk(data[16 + 64 * i :][:64], level - 1) for i in range(count)]
        else:
            sums = [self.load_item(data[16 + 80 * i :][:80]) for i in range(count)]
        deadlines, dues, marks = zip((NEVER, NEVER, 0), *sums, strict=True)
        summary = min(deadlines), min(dues), functools.reduce(operator.or_, marks)
        assert summary == struct.unpack_from("<q8xqxB", slot, 32)
        return summary

    def load_item(self, item):
        """Returns what it adds to its slot's summary."""
        major, minor, deadline, _, mark, _, _, seq = struct.unpack_from("<QQq4BI", item)
        kind, rest = (10, None) if major >> 63 else divmod(major, 2**56)
        value = struct.unpack_from("<6Q", item, 32)
        self.kinds.add(kind)
        if kind == 1:
            self.generation_of[minor], ready, size, _, dying, delayed = value
            assert value[0] < FIRST_WIDE + self.wide_generations
            counts = {READY: ready, "bytes": size, DYING: dying, DELAYED: delayed}
            self.stated.update({(value[0], what): count for what, count in counts.items()})
        elif kind in (2, 6):
            texts = self.definitions if kind == 2 else self.declarations
            texts[rest] = (texts.get(rest, b"") + item[32:])[:seq]
        elif kind == 3:
            self.segments.append(minor)
        elif kind == 4:
            assert minor not in self.generation_of.values()
        elif kind == 5:
            self.stated[self.generation_of[rest], f"lane {minor}"] = value[0]
        elif kind == 7:
            slot = (rest - 1) << 32 | minor >> 32 if rest else minor
            assert slot == slot_of(value[0], item[56:])
            self.keyed[value[0], bytes(item[56:])] = 255 - signed(value[2]), value[1]
        elif kind == 8:
            queue, first, count, lane = value[:4]
            assert self.version == 1 or rest == queue
            order = (rest, minor) if self.version == 1 else minor
            self.outbox.append((order, (queue, count, signed(lane), first)))
        elif kind == 9:
            self.shared[minor] = (value[0], *struct.unpack_from("<II", item, 48))
            self.stated["references", minor] = value[1]
        elif kind == 11:
            assert (minor >> 8, mark) == (value[0] >> 8, TIMED)
            if value[3] == 0:
                self.seen[rest, bytes(item[32:56])] = value[4]
        elif kind == 12:
            self.key_texts[minor] = (self.key_texts.get(minor, b"") + item[32:])[:seq]
        elif kind == 13:
            self.edges[rest, minor] = value[:2]
        elif rest is None:
            number, place = divmod(major - 2**63, 2**32)
            self.load_entry(FIRST_WIDE + number, 255 - (2**31 - 1 - place), minor, item)
        else:
            assert kind == 10
            self.load_entry(*divmod(rest, 256), minor, item)
        due = value[4] if mark in (DELAYED, TIMED) else NEVER
        return deadline if mark == READY else NEVER, due, mark

    def load_entry(self, generation, order, message, item):
        deadline, _, mark, priority, flags, seq = struct.unpack_from("<q4BI", item, 16)
        where, *facts, due, last = struct.unpack_from("<Q4IqqQ", item, 32)
        history = 0 if flags & KEYED else last
        entry = Entry(where, bool(flags & 1), *facts, deadline, priority, mark, seq, due, history)
        if flags & LISTED:
            self.listed.append((generation, message, entry))
        named = [history, where if entry.shared else 0]
        self.counted.update(("references", address) for address in named if address)
        if mark == GHOST or generation not in self.generation_of.values():
            return
        self.generations.setdefault(generation, {})[order, message] = entry
        self.counted[generation, mark] += 1
        if mark == READY:
            self.counted[generation, "bytes"] += entry.body_size
            self.counted[generation, f"lane {255 - order}"] += (
                order < 255 and generation < FIRST_WIDE
            )

    def check_counts(self):
        assert +self.stated == +self.counted

    def check_tries(self):
        followed = set()
        for generation, row, entry in self.listed:
            node = generation
            key = entry.listed_as = self.key_texts[row]
            for depth in itertools.count():
                followed.add(edge := (node, edge_for(key, depth)))
                found, node = self.edges[edge]
                if found:
                    break
                assert node >= FIRST_INNER_NODE
            assert (found, node) == (row, 0)
        assert (followed, len(self.key_texts)) == (self.edges.keys(), len(self.listed))

    # ---- The log ----

    def read(self, start, position, size, ring=None):
        data = bytearray(self.files[start][position - start :][:size].ljust(size, b"\0"))
        if ring:
            written, stored = ring
            for at in range(max(position, written), min(position + size, written + len(stored))):
                data[at - position] = stored[at % len(stored)]
        return bytes(data)

    def whole_frame(self, start, position, ring):
        header = self.read(start, position, 20, ring)
        check, epoch, _, payloads_size, contents_size = struct.unpack("<5I", header)
        if epoch != self.epoch or check != crc(self.salt, struct.pack("<Q", position) + header[4:]):
            return None
        frame = self.read(start, position, 24 + payloads_size + contents_size, ring)
        contents = Contents(frame[20 + payloads_size : -4])
        if struct.pack("<I", crc(check, contents.data)) != frame[-4:]:
            return None
        payloads, at = [], 20
        for _ in range(contents.varint()):
            address = position + 20 + payloads_size + contents.at
            size, checksum = struct.unpack("<II", contents.take(8))
            if crc(0, frame[at : at + size]) != checksum:
                return None
            payloads.append((position + at, address, size, checksum))
            at += size
        return frame, contents, iter(payloads)

    def next_frame(self, position, ring):
        for start in [*self.segments[-1:], position]:
            for overlay in (ring, None) if start in self.files else ():
                found = self.whole_frame(start, position, overlay)
                if found and (found[1].data[found[1].at] == 1) == (start == position):
                    return start, *found
        return None

    def replay(self, position):
        data = contents_if_any(self.path / "spillq.ring")
        has_frames = len(data[PAGE:]).bit_count() == 1
        ring = (struct.unpack_from("<Q", data, 32)[0], data[PAGE:]) if has_frames else None
        while found := self.next_frame(position, ring):
            start, frame, contents, payloads = found
            stored = self.files[start] = bytearray(self.files[start])
            stored[position - start : position - start + len(frame)] = frame
            if start == position:
                self.segments.append(start)
            while contents.at < len(contents.data):
                self.apply(contents, payloads)
            position += len(frame)

    def entries(self, queue):
        return self.generations.setdefault(self.generation_of.get(queue), {})

    def apply(self, contents, payloads):
        kind = contents.varint()
        self.replayed.add(kind)
        if kind == 1:
            assert contents.take(31)[7:15] == b"spillq\0\n"
        elif kind == 5:
            self.publish(contents, payloads)
        elif kind == 10:
            self.shared[contents.varint()] = self.take_shared(payloads)[1]
        elif kind == 14:
            self.give_history(contents, payloads)
        elif kind == 15:
            number = contents.varint()
            self.declarations[number] = contents.take(contents.varint())
        elif kind == 18:
            (contents.offset,) = struct.unpack("<Q", contents.take(8))
        elif kind in (9, 11, 13, 17):
            queue, lane, message = contents.varints(3)
            message += contents.offset if kind == 17 else 0
            self.apply_to_message(queue, (255 - signed(lane), message), kind, contents, payloads)
        elif kind == 19:
            queue, until, transient = contents.varints(3)
            digest = contents.take(24)
            if not transient:
                self.seen[queue, bytes(digest)] = until
        elif kind == 20:
            queue, row, size = contents.varints(3)
            self.entries(queue)[255, row + contents.offset].listed_as = bytes(contents.take(size))
        elif kind == 21:
            contents.at = len(contents.data)
        elif kind == 22:
            contents.take(contents.varints(2)[1])
        else:
            self.apply_to_queue(contents.varint(), kind, contents)

    def apply_to_queue(self, queue, kind, contents):
        entries = self.entries(queue)
        if kind == 2:
            assert contents.varint() == 1
            self.generation_of[queue] = queue
        elif kind == 3:
            del self.generation_of[queue]
        elif kind == 4:
            self.definitions[queue] = contents.take(contents.varint())
        elif kind == 6:
            for key in entries.keys() & contents.messages():
                entries[key].deliveries += 1
        elif kind == 7:
            assert contents.varint() <= 6
            for key in contents.messages():
                entries.pop(key, None)
        elif kind == 8:
            self.generation_of[queue] = contents.varint() + contents.offset
            self.entries(queue).update(
                {k: entries[k] for k in entries.keys() & contents.messages()}
            )
        elif kind == 12:
            reason = contents.varint()
            for run in contents.runs():
                self.outbox.append((queue, *run))
                for key in entries.keys() & keys_of(*run):
                    entries[key].mark, entries[key].reason = DYING, reason
        else:
            assert kind == 16
            due = contents.varint()
            for key in entries.keys() & contents.messages():
                entries[key].mark, entries[key].due = DELAYED if due else READY, due

    def apply_to_message(self, queue, key, kind, contents, payloads):
        entry = self.entries(queue).get(key)
        if kind == 9:
            position = next(payloads)[0]
            if entry:
                entry.where = position
        elif kind == 11:
            next(payloads)
        elif kind == 13:
            address, *payload = contents.varints(4)
            if entry:
                assert address == (entry.where if entry.shared else BY_ID + key[1])
                assert (entry.mark, payload) == (DYING, list(self.locate(entry)))
                self.shared[address] = tuple(payload)
                del self.entries(queue)[key]
            self.place(contents, lambda _: (address, True, *payload[1:]))
        else:
            digest = contents.take(24)
            if entry:
                self.keyed[queue, bytes(digest)] = key
            else:
                self.keyed.pop((queue, bytes(digest)), None)

    def take_shared(self, payloads):
        position, address, size, checksum = next(payloads)
        return address, (position, size, checksum)

    def publish(self, contents, payloads):
        def next_payload(target_count):
            address, payload = self.take_shared(payloads)
            if target_count == 1:
                return payload[0], False, *payload[1:]
            self.shared[address] = payload
            return address, True, *payload[1:]

        self.place(contents, next_payload)

    def place(self, contents, next_payload):
        first, count, at, delay, priority, envelope, target_count = contents.varints(7)
        first += contents.offset
        priority = max(0, min(signed(priority), 255))
        targets = contents.targets(target_count)
        self.outbox += [(queue, count, lane, first) for queue, lane, f, _ in targets if f & 4]
        for message in range(first, first + count):
            where, shared, size, checksum = next_payload(target_count)
            entry = Entry(where, shared, size, checksum, size - envelope, 0, at, NEVER, priority)
            for queue, lane, flags, life in targets:
                self.entries(queue)[255 - lane, message] = replace(
                    entry,
                    deadline=at + life - 1 if life else NEVER,
                    mark=DYING if flags & 4 else DELAYED if delay else READY,
                    reason=4,
                    due=at + delay,
                )

    def give_history(self, contents, payloads):
        message, target_count = contents.varints(2)
        address, history = self.take_shared(payloads)
        self.shared[address] = history
        for queue, lane, _, _ in contents.targets(target_count):
            self.entries(queue)[255 - lane, message + contents.offset].history = address

    # ---- What it adds up to ----

    def locate(self, entry):
        return (
            self.shared[entry.where] if entry.shared else (entry.where, entry.size, entry.checksum)
        )

    def payload(self, position, size, checksum):
        payload = self.read(max(s for s in self.segments if s <= position), position, size)
        assert crc(0, payload) == checksum
        return payload

    def name(self, queue):
        """With its namespace in front, unless that is the default one."""
        return full_name(self.definition(queue))

    def definition(self, queue):
        return msgspec.msgpack.decode(self.definitions[queue])

    def message(self, queue, key):
        entry = self.entries(queue)[key]
        payload = self.payload(*self.locate(entry))
        envelope, fields = Contents(payload[entry.body_size :]), {}
        while envelope.at < len(envelope.data):
            tag, size = struct.unpack("<BI", envelope.take(5))
            fields[tag] = envelope.take(size)
        exchange, routing_key, deaths = "", self.definition(queue)["name"], []
        if entry.history:
            history = self.payload(*self.shared[entry.history])
            exchange, routing_key, deaths, *_ = msgspec.msgpack.decode(history)
        elif route := fields.get(3):
            exchange, routing_key = route[1 : 1 + route[0]].decode(), route[1 + route[0] :].decode()
        return {
            "id": key[1],
            "body": payload[: entry.body_size],
            "headers": headers_in(fields),
            "properties": fields.get(2),
            "key": fields[6].decode("utf-8", "surrogatepass") if 6 in fields else fields.get(5),
            "priority": 255 - key[0] if self.generation_of[queue] >= FIRST_WIDE else entry.priority,
            "enqueued_at": entry.enqueued_at / 1e6,
            "expires_at": None if entry.deadline == NEVER else entry.deadline / 1e6,
            "delivery_count": entry.deliveries,
            "exchange": exchange,
            "routing_key": routing_key,
            "deaths": deaths,
            "ttl": struct.unpack("<q", fields[4])[0] / 1e6 if 4 in fields else None,
        }

    def queues(self, now=0):
        """The messages that are ready, or will be at that time."""
        return {
            self.name(queue): [
                self.message(queue, key)
                for key, entry in self.in_order(queue)
                if entry.mark == READY or (entry.mark == DELAYED and entry.due <= now * 1e6)
            ]
            for queue in self.members(tables=False)
        }

    def members(self, tables):
        definitions = {queue: self.definition(queue) for queue in self.generation_of}
        return [
            queue
            for queue, definition in definitions.items()
            if definition.get("table", False) == tables and not self.is_deleted(queue, definition)
        ]

    def in_order(self, queue):
        way = -1 if self.definition(queue).get("order") == "lifo" else 1
        return sorted(self.entries(queue).items(), key=lambda pair: (pair[0][0], way * pair[0][1]))

    def tables(self, now=0):
        """The key and value of each row that has not expired by then, in order."""
        found = {}
        for table in self.members(tables=True):
            rows = [(self.message(table, key), entry) for key, entry in self.entries(table).items()]
            assert all(row["key"] == entry.listed_as for row, entry in rows)
            found[self.name(table)] = sorted(
                (row["key"], row["body"]) for row, entry in rows if entry.deadline > now * 1e6
            )
        return found

    def windows(self):
        """When each ends, by its queue and digest."""
        return {
            (self.name(queue), digest): until / 1e6
            for (queue, digest), until in self.seen.items()
            if queue in self.generation_of
        }

    def dying(self):
        """The queue, reason and message of each, in the order of their deaths."""
        return [
            (self.name(queue), entry.reason, self.message(queue, key))
            for queue, *run in self.outbox
            for key in keys_of(*run)
            if (entry := self.entries(queue).get(key)) and entry.mark == DYING
        ]

    def keys(self):
        """The id of the message with each key, by its queue and digest."""
        return {
            (self.name(queue), digest): key[1]
            for (queue, digest), key in self.keyed.items()
            if key in self.entries(queue) and not self.definition(queue).get("table")
        }

    def declared(self):
        texts = self.declarations.items()
        return {number: msgspec.msgpack.decode(text) for number, text in texts if text}

    def is_deleted(self, number, member):
        deletion = {"is": "deleted_namespace", "name": member.get("namespace", "")}
        return any(later > number and d == deletion for later, d in self.declared().items())

    def namespaces(self):
        return [
            d["name"]
            for number, d in self.declared().items()
            if d["is"] == "namespace" and not self.is_deleted(number, {"namespace": d["name"]})
        ]

    def routing(self):
        declared = self.declared()
        exchanges = {
            number: d
            for number, d in declared.items()
            if d["is"] == "exchange" and not self.is_deleted(number, d)
        }
        ends = {queue: (self.name(queue), "queue") for queue in self.generation_of}
        ends |= {number: (full_name(d), "exchange") for number, d in exchanges.items()}
        bindings = [
            (
                ends[d["source"]][0],
                *ends[d["destination"]],
                d.get("key", ""),
                msgspec.msgpack.decode(d["arguments"]) if "arguments" in d else {},
            )
            for d in declared.values()
            if d["is"] == "binding" and {d["source"], d["destination"]} <= ends.keys()
        ]
        listed = [(full_name(d), d["type"], d.get("alternate")) for d in exchanges.values()]
        return listed, bindings
