/* cffi reads this file too, so it has no directives. */

struct load {
    double seconds;
    size_t body_size;
    uint64_t window; /* the most unconfirmed messages of a publisher */
    bool acks_each;  /* or else all that one read brought, with `multiple` */
};

/* A queue with its publisher and its consumer. The counts go on from one call to the next. */
struct lane {
    int publisher, consumer; /* sockets; -1 for no consumer */
    const uint8_t *message;  /* the method, header and body frames */
    size_t message_size;
    size_t key_offset; /* where 16 letters for the message's number go in its key, or 0 */
    uint64_t published, confirmed, delivered, acked;
};

/* Publishes for `seconds`, and then waits until all is confirmed, and acked if there is a consumer.
 * Returns NULL, or what went wrong. */
const char *pump(const struct load *load, struct lane *lanes, size_t lane_count);
