/* The hot loop of the load generator: it publishes, counts confirms, checks deliveries and acks.
 * load.py opens the connections and encodes the message. Everything is on channel 1. */

#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "pump.h"

enum { FRAME_METHOD = 1, FRAME_BODY = 3, FRAME_HEAD = 7, FRAME_END = 0xCE };
enum { BASIC_DELIVER = 0x3C003C, BASIC_ACK = 0x3C0050 };
enum { NUMBER_SIZE = 8, ACK_SIZE = 21, BUFFER_SIZE = 1 << 18, PATIENCE_MS = 60000 };

struct link {
    struct lane *lane;
    int socket;
    size_t received, written, queued;
    uint8_t in[BUFFER_SIZE], out[BUFFER_SIZE];
};

static uint64_t get_number(const uint8_t *bytes, int size)
{
    uint64_t number = 0;
    while (size--)
        number = number << 8 | *bytes++;
    return number;
}

static void put_number(uint8_t *bytes, uint64_t number)
{
    for (int place = NUMBER_SIZE; place--; number >>= 8)
        bytes[place] = (uint8_t)number;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Where the body starts in the lane's message. Its first bytes are for the message's number. */
static size_t body_offset(const struct load *load, const struct lane *lane)
{
    return lane->message_size - 1 - load->body_size;
}

static void queue_messages(const struct load *load, struct link *link)
{
    struct lane *lane = link->lane;
    while (lane->published - lane->confirmed < load->window &&
           link->queued + lane->message_size <= BUFFER_SIZE) {
        uint8_t *message = memcpy(link->out + link->queued, lane->message, lane->message_size);
        put_number(message + body_offset(load, lane), ++lane->published);
        for (int place = 0; lane->key_offset && place < 2 * NUMBER_SIZE; place++)
            message[lane->key_offset + place] = 'a' + (lane->published >> 4 * place & 15);
        link->queued += lane->message_size;
    }
}

/* A channel's delivery tags count from 1, so they are the numbers of the messages. */
static void queue_acks(const struct load *load, struct link *link)
{
    static const uint8_t start[] = {FRAME_METHOD, 0, 1, 0, 0, 0, 13, 0, 60, 0, 80};
    struct lane *lane = link->lane;
    while (lane->acked < lane->delivered && link->queued + ACK_SIZE <= BUFFER_SIZE) {
        uint8_t *ack = memcpy(link->out + link->queued, start, sizeof start);
        lane->acked = load->acks_each ? lane->acked + 1 : lane->delivered;
        put_number(ack + sizeof start, lane->acked);
        ack[ACK_SIZE - 2] = !load->acks_each;
        ack[ACK_SIZE - 1] = FRAME_END;
        link->queued += ACK_SIZE;
    }
}

static const char *take_method(struct lane *lane, const uint8_t *payload)
{
    uint64_t method = get_number(payload, 4);
    if (method == BASIC_DELIVER)
        return NULL;
    if (method != BASIC_ACK)
        return "the broker sent something other than a confirm or a delivery";
    uint64_t tag = get_number(payload + 4, NUMBER_SIZE);
    bool multiple = payload[4 + NUMBER_SIZE] & 1;
    if (tag <= lane->confirmed || tag > (multiple ? lane->published : lane->confirmed + 1))
        return "a confirm came out of order";
    lane->confirmed = tag;
    return NULL;
}

static const char *take_body(const struct load *load, struct lane *lane, const uint8_t *body,
                             size_t size)
{
    const uint8_t *sent = lane->message + body_offset(load, lane);
    if (size != load->body_size ||
        memcmp(body + NUMBER_SIZE, sent + NUMBER_SIZE, size - NUMBER_SIZE) != 0)
        return "a body was changed";
    return get_number(body, NUMBER_SIZE) == ++lane->delivered ? NULL : "a body came out of order";
}

static const char *receive(const struct load *load, struct link *link)
{
    ssize_t count = recv(link->socket, link->in + link->received, BUFFER_SIZE - link->received, 0);
    if (count <= 0)
        return count ? strerror(errno) : "the broker hung up";
    const uint8_t *frame = link->in, *end = link->in + link->received + count;
    while (end - frame > FRAME_HEAD) {
        size_t size = get_number(frame + 3, 4);
        if ((size_t)(end - frame) <= FRAME_HEAD + size)
            break;
        const char *fault = NULL;
        if (*frame == FRAME_METHOD)
            fault = take_method(link->lane, frame + FRAME_HEAD);
        else if (*frame == FRAME_BODY)
            fault = take_body(load, link->lane, frame + FRAME_HEAD, size);
        if (fault)
            return fault;
        frame += FRAME_HEAD + size + 1;
    }
    link->received = (size_t)(end - frame);
    memmove(link->in, frame, link->received);
    return NULL;
}

static const char *transmit(struct link *link)
{
    if (!link->queued)
        return NULL;
    ssize_t count = send(link->socket, link->out + link->written, link->queued - link->written,
                         MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0)
        return errno == EAGAIN ? NULL : strerror(errno);
    link->written += (size_t)count;
    if (link->written == link->queued)
        link->written = link->queued = 0;
    return NULL;
}

static const char *run(const struct load *load, struct link *links, struct pollfd *polls,
                       size_t count)
{
    const double end = now() + load->seconds;
    for (bool publishing = true;; publishing = now() < end) {
        const char *fault;
        bool done = !publishing;
        for (size_t n = 0; n < count; n++) {
            struct link *link = &links[n];
            const struct lane *lane = link->lane;
            if (polls[n].revents & ~POLLOUT && (fault = receive(load, link)))
                return fault;
            if (link->socket == lane->consumer)
                queue_acks(load, link);
            else if (publishing)
                queue_messages(load, link);
            bool full = link->queued + lane->message_size > BUFFER_SIZE;
            if ((fault = transmit(link)))
                return fault;
            polls[n].events = link->queued || full ? POLLIN | POLLOUT : POLLIN;
            uint64_t finished = link->socket == lane->consumer ? lane->acked : lane->confirmed;
            done = done && !link->queued && finished == lane->published;
        }
        if (done)
            return NULL;
        int ready = poll(polls, count, PATIENCE_MS);
        if (ready <= 0)
            return ready ? strerror(errno) : "the broker fell silent";
    }
}

const char *pump(const struct load *load, struct lane *lanes, size_t lane_count)
{
    struct link *links = calloc(2 * lane_count, sizeof *links);
    struct pollfd *polls = calloc(2 * lane_count, sizeof *polls);
    const char *fault = "out of memory";
    if (links && polls) {
        size_t count = 0;
        for (size_t n = 0; n < 2 * lane_count; n++) {
            struct lane *lane = &lanes[n / 2];
            int socket = n % 2 ? lane->consumer : lane->publisher;
            if (socket >= 0) {
                links[count].lane = lane;
                links[count].socket = polls[count].fd = socket;
                count++;
            }
        }
        fault = run(load, links, polls, count);
    }
    free(links);
    free(polls);
    return fault;
}
