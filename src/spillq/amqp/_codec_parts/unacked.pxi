# A channel's unacked deliveries, by their tags.

cdef struct Entry:
    uint64_t tag
    sq_batch_receipt receipt


@cython.final
cdef class Unacked:
    """Each has a holder, such as its consumer. What is taken comes as Receipts by their holder.

    The entries are in the order of their tags. One that is taken leaves a gap, which has no holder,
    until the gaps are half of all.
    """

    cdef readonly uint64_t last_tag
    cdef bytearray array
    cdef list holders
    cdef Py_ssize_t first  # all before it are gaps
    cdef Py_ssize_t count

    def __cinit__(self):
        self.array, self.holders = bytearray(), []

    def __len__(self):
        return self.count

    cdef inline Entry *entries(self) noexcept:
        return <Entry *>PyByteArray_AS_STRING(self.array)

    cdef inline int append(self, uint64_t tag, sq_batch_receipt receipt, holder) except -1:
        cdef Py_ssize_t used = len(self.holders)
        PyByteArray_Resize(self.array, (used + 1) * sizeof(Entry))
        self.entries()[used].tag = tag
        self.entries()[used].receipt = receipt
        self.holders.append(holder)
        self.count += 1
        return 0

    def add(self, batch, part, holder):
        """Tags a range of the batch, and returns the first tag. With no holder they need no ack."""
        cdef uint64_t tag = self.last_tag + 1
        cdef sq_batch_delivery delivery
        cdef Part chosen = part_of(part)
        self.last_tag += chosen.count
        if holder is not None:
            for place in range(chosen.count):
                read_part(batch, chosen, place, &delivery)
                self.append(tag + place, delivery.receipt, holder)
        return tag

    def take(self, uint64_t tag, bint multiple, dict taken not None):
        """Moves those that an ack, a nack or a reject stands for into `taken`."""
        self.select(tag, multiple, taken)
        self.close_gaps()

    def take_acked(self, bytearray acks not None, dict taken not None):
        """Likewise for the argument of a basic.ack, as far as the first unknown tag."""
        cdef Cursor rest = cursor_over(PyByteArray_AS_STRING(acks), len(acks))
        cdef uint64_t tag
        try:
            while left(&rest):
                tag = take_number(&rest, 8)
                self.select(tag, take(&rest, 1)[0] & 1, taken)
        finally:
            self.close_gaps()

    def oldest(self):
        """The lowest tag of each holder."""
        cdef dict tags = {}
        cdef Py_ssize_t index
        previous = None
        for index in range(self.first, len(self.holders)):
            if (holder := self.holders[index]) is not None and holder is not previous:
                tags.setdefault(holder, self.entries()[index].tag)
                previous = holder
        return tags

    def put_back(self, list taken not None):
        """From pairs of a holder and its Receipts."""
        cdef Receipts receipts
        cdef Py_ssize_t index
        cdef dict present = {}, by_tag = {}
        self.select(0, True, present)
        for holder, receipts in [*present.items(), *taken]:
            for index in range(len(receipts)):
                tag = (<uint64_t *>PyByteArray_AS_STRING(receipts.tags))[index]
                by_tag[tag] = holder, receipts, index
        self.close_gaps()
        for tag in sorted(by_tag):
            holder, receipts, index = by_tag[tag]
            self.append(tag, receipts.items()[index], holder)

    cdef Py_ssize_t find(self, uint64_t tag) except -1:
        cdef Py_ssize_t low = self.first, high = len(self.holders), middle = low
        cdef const Entry *entries = self.entries()
        while low < high and entries[middle].tag != tag:  # the oldest is the likeliest
            if entries[middle].tag < tag:
                low = middle + 1
            else:
                high = middle
            middle = (low + high) // 2
        if low == high or self.holders[middle] is None:
            raise precondition_failed(f"unknown delivery tag {tag}")
        return middle

    cdef int select(self, uint64_t tag, bint multiple, dict taken) except -1:
        cdef Py_ssize_t last = len(self.holders) - 1 if multiple and not tag else self.find(tag)
        cdef Py_ssize_t index
        cdef Receipts receipts = None
        previous = None
        for index in range(self.first if multiple else last, last + 1):
            if (holder := self.holders[index]) is None:
                continue
            if holder is not previous and (receipts := taken.get(holder)) is None:
                receipts = taken[holder] = Receipts.__new__(Receipts)
            previous = holder
            receipts.append(self.entries()[index].tag, self.entries()[index].receipt)
            self.holders[index] = None
            self.count -= 1
        while self.first < len(self.holders) and self.holders[self.first] is None:
            self.first += 1
        return 0

    cdef int close_gaps(self) except -1:
        cdef Py_ssize_t index, kept = 0
        if 2 * self.count >= len(self.holders):
            return 0
        for index in range(self.first, len(self.holders)):
            if (holder := self.holders[index]) is not None:
                self.entries()[kept], self.holders[kept] = self.entries()[index], holder
                kept += 1
        self.first = 0
        del self.holders[kept:]
        return PyByteArray_Resize(self.array, kept * sizeof(Entry))
