"""Reads a store by docs/format.md alone, which keeps that page complete and true."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

NEVER = 2**63 - 1
NO_PAGE = 2**32 - 1
PAGE = 4096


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


class Contents:
    def __init__(self, data):
        self.data, self.at = data, 0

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
            lane, first = self.varints(2)
            yield from ((255 - lane, first + i) for i in range(count))


class PlainReader:
    def __init__(self, path):
        self.path = Path(path)
        self.index = (self.path / "spillq.index").read_bytes()
        self.files = {int(file.stem, 16): file.read_bytes() for file in self.path.glob("*.seg")}
        self.shelf_of, self.definitions, self.shelves, self.locations = {}, {}, {}, {}
        self.segments, self.pages, self.replayed = [], set(), set()
        self.read_root()

    def read_root(self):
        data = (self.path / "spillq.root").read_bytes()
        copies = [
            copy
            for copy in (data[:PAGE], data[PAGE:])
            if copy[:12] == b"spillq\0\n\1\0\0\0"
            and struct.pack("<I", crc(0, copy[:12] + bytes(4) + copy[16:])) == copy[12:16]
        ]
        root = max(copies, key=lambda copy: struct.unpack_from("<Q", copy, 16))
        self.salt = crc(0, root[32:40])
        (position,) = struct.unpack_from("<Q", root, 40)
        words, self.epoch, level, closed = struct.unpack_from("<IIBB", root, 136)
        self.walk(root[64:128], level)
        assert self.pages == self.read_map(root[128:136], words)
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
            return
        data = self.page(slot[16:24])
        self.pages.add(number)
        count, stated_level = struct.unpack_from("<HB", data, 4)
        assert (count, stated_level) == (struct.unpack_from("<H", slot, 58)[0], level)
        for i in range(count):
            if level:
                self.walk(data[16 + 64 * i :][:64], level - 1)
            else:
                self.load_item(data[16 + 80 * i :][:80])

    def load_item(self, item):
        major, minor, deadline, _, mark, priority, flags, seq = struct.unpack_from("<QQq4BI", item)
        kind, rest = divmod(major, 2**56)
        (first,) = struct.unpack_from("<Q", item, 32)
        if kind == 1:
            self.shelf_of[minor] = first
        elif kind == 2:
            self.definitions[rest] = (self.definitions.get(rest, b"") + item[32:])[:seq]
        elif kind == 3:
            self.segments.append(minor)
        elif kind == 9:
            self.locations[minor] = first
        elif kind == 10 and mark == 1:
            entry = Entry(
                first, flags == 1, *struct.unpack_from("<4Iq", item, 40), deadline, priority
            )
            self.shelves.setdefault(rest // 256, {})[rest % 256, minor] = entry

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
        data = (self.path / "spillq.ring").read_bytes()
        ring = (struct.unpack_from("<Q", data, 32)[0], data[PAGE:])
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
        return self.shelves.setdefault(self.shelf_of.get(queue), {})

    def apply(self, contents, payloads):
        kind = contents.varint()
        self.replayed.add(kind)
        if kind == 1:
            assert contents.take(31)[7:15] == b"spillq\0\n"
        elif kind == 5:
            self.publish(contents, payloads)
        else:
            self.apply_to(contents.varint(), kind, contents, payloads)

    def apply_to(self, owner, kind, contents, payloads):
        entries = self.entries(owner)
        if kind == 2:
            assert contents.varint() == 1
            self.shelf_of[owner] = owner
        elif kind == 3:
            del self.shelf_of[owner]
        elif kind == 4:
            self.definitions[owner] = contents.take(contents.varint())
        elif kind == 6:
            for key in set(contents.runs()) & entries.keys():
                entries[key].deliveries += 1
        elif kind == 7:
            assert contents.varint() <= 3
            for key in contents.runs():
                entries.pop(key, None)
        elif kind == 8:
            self.shelf_of[owner] = contents.varint()
            self.entries(owner).update({k: entries[k] for k in contents.runs() if k in entries})
        elif kind == 11:
            contents.varints(2)
            next(payloads)
        elif kind == 9:
            lane, message = contents.varints(2)
            position = next(payloads)[0]
            if entry := entries.get((255 - lane, message)):
                entry.where = position
        else:
            assert kind == 10
            self.locations[owner] = next(payloads)[0]

    def publish(self, contents, payloads):
        first, count, at, delay, priority, envelope, target_count = contents.varints(7)
        targets = [contents.varints(3) for _ in range(target_count)]
        assert delay == 0
        for message in range(first, first + count):
            position, address, size, checksum = next(payloads)
            shared = target_count > 1
            self.locations[address] = position
            where = address if shared else position
            entry = Entry(where, shared, size, checksum, size - envelope, 0, at, NEVER, priority)
            for queue, placing, life in targets:
                if not placing & 1:
                    placed = replace(entry, deadline=at + life - 1 if life else NEVER)
                    self.entries(queue)[255 - placing // 8, message] = placed

    # ---- What it adds up to ----

    def message(self, message, entry):
        position = self.locations[entry.where] if entry.shared else entry.where
        payload = self.read(max(s for s in self.segments if s <= position), position, entry.size)
        assert crc(0, payload) == entry.checksum
        envelope, fields = Contents(payload[entry.body_size :]), {}
        while envelope.at < len(envelope.data):
            tag, size = struct.unpack("<BI", envelope.take(5))
            fields[tag] = envelope.take(size)
        return {
            "id": message,
            "body": payload[: entry.body_size],
            "headers": msgspec.msgpack.decode(fields[1]) if 1 in fields else None,
            "properties": fields.get(2),
            "priority": entry.priority,
            "enqueued_at": entry.enqueued_at / 1e6,
            "expires_at": None if entry.deadline == NEVER else entry.deadline / 1e6,
            "delivery_count": entry.deliveries,
        }

    def queues(self):
        return {
            msgspec.msgpack.decode(self.definitions[queue])["name"]: [
                self.message(key[1], entry) for key, entry in sorted(self.entries(queue).items())
            ]
            for queue in self.shelf_of
        }
