/* Reading the completion queue: the only time that anything moves, at an origin or at a target.
 * Operations start, and are reported, in an order drawn from the seed. Only sends keep theirs. */
#include "strict.h"

#include <time.h>

/* A delay is counted in polls, but a caller that sleeps between them does not serve it out. */
static const uint64_t DELAY_MICROSECONDS_MAX = 1000;
/* rxm says "try again" for ever of a peer that is gone, where EFA fails the operation. */
static const uint64_t PATIENCE_MICROSECONDS = 30 * 1000 * 1000;

static uint64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

/* The high bits of a linear congruential generator. */
uint64_t random_below(struct device *device, uint64_t bound) {
    device->random = device->random * 6364136223846793005ull + 1442695040888963407ull;
    return (device->random >> 32) % bound;
}

/* Mostly short, and now and then long enough for several round trips to pass it. */
void delay(struct device *device, struct operation *operation) {
    operation->due_poll = device->polls + random_below(device, random_below(device, 32) ? 3 : 128);
    operation->due_microseconds = microseconds() + DELAY_MICROSECONDS_MAX;
}

static ssize_t hand_over(struct fid_ep *real, struct operation *it, struct part part) {
    struct iovec data = {it->buffer + part.offset, part.bytes};
    struct fi_rma_iov target = {it->offset + part.offset, part.bytes, it->key};
    struct fi_msg send = {.msg_iov = &data, .iov_count = 1, .addr = it->peer, .context = it};
    struct fi_msg_rma transfer = {&data, NULL, 1, it->peer, &target, 1, it, 0};
    switch (it->kind) {
    case SEND:
        return fi_sendmsg(real, &send, FI_COMPLETION | FI_INJECT_COMPLETE);
    case WRITE:
        return fi_writemsg(real, &transfer, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    case READ:
        return fi_readmsg(real, &transfer, FI_COMPLETION);
    case FETCH:
        return fi_fetch_atomic(real, it->buffer, 1, NULL, it->result, NULL, it->peer, it->offset,
                               it->key, FI_UINT64, it->update, it);
    default:
        return fi_compare_atomic(real, it->buffer, 1, NULL, it->compare, NULL, it->result, NULL,
                                 it->peer, it->offset, it->key, FI_UINT64, it->update, it);
    }
}

/* Starts the operation's next part. False means that the real provider is busy. */
static bool issue(struct device *device, struct operation *operation, uint64_t now) {
    if (operation->kind == SEND && operation->turn != device->sends[operation->peer].issued)
        return true;
    struct part part = operation->parts[operation->parts_issued];
    ssize_t status = device->is_unreachable ? -FI_EHOSTUNREACH
                                            : hand_over(device->real_endpoint, operation, part);
    if (status == -FI_EAGAIN) {
        operation->refused_since = operation->refused_since ? operation->refused_since : now;
        if (now - operation->refused_since < PATIENCE_MICROSECONDS)
            return false;
        status = -FI_EHOSTUNREACH;
    }
    if (operation->kind == SEND)
        device->sends[operation->peer].issued++;
    if (operation->number > device->latest_issued)
        device->latest_issued = operation->number;
    else if (!operation->parts_issued)
        device->overtakings++;
    operation->parts_issued++;
    operation->is_with_real_provider = !status;
    operation->error = -status;
    return true;
}

static void note_completion(struct device *device, struct operation *operation, size_t bytes,
                            int error) {
    REQUIRE(operation, "the real provider failed: %s", fi_strerror(error));
    operation->is_with_real_provider = false;
    operation->received_bytes = operation->kind == RECEIVE ? bytes : 0;
    operation->error = error;
    delay(device, operation);
}

static void poll_real_provider(struct device *device) {
    struct fi_cq_msg_entry entries[64];
    struct fi_cq_err_entry failure = {0};
    ssize_t count = fi_cq_read(device->real_queue, entries, 64);
    for (ssize_t each = 0; each < count; each++)
        note_completion(device, entries[each].op_context, entries[each].len, 0);
    if (count == -FI_EAVAIL && fi_cq_readerr(device->real_queue, &failure, 0) == 1)
        note_completion(device, failure.op_context, 0, failure.err);
}

/* Lists the operations whose delay is over, shuffled. */
static size_t find_due(struct device *device, struct operation **due, uint64_t now) {
    size_t count = 0;
    for (size_t place = 0; place < device->operation_count; place++) {
        struct operation *it = device->operations[place];
        bool is_early = device->polls < it->due_poll && now < it->due_microseconds;
        if (it->is_with_real_provider || is_early)
            continue;
        size_t other = random_below(device, count + 1);
        due[count] = it;
        due[count++] = due[other];
        due[other] = it;
    }
    return count;
}

/* Gives an operation's context back to the caller. */
static void *finish(struct device *device, struct operation *operation) {
    REQUIRE(is_context_intact(operation), "changed or moved a context before its completion");
    void *context = operation->context;
    size_t place = 0;
    while (device->operations[place] != operation)
        place++;
    retire(device, place);
    return context;
}

static ssize_t read_queue(struct fid_cq *queue, void *buffer, size_t room) {
    ENTER(DEVICE_OF(queue, queue));
    if (!device->is_enabled)
        return -FI_EAGAIN;
    if (device->is_faulty) {
        REQUIRE(device->events, "EFA aborts on a failure of its own, unless it has an event queue");
        device->events->error = FI_ENOBUFS;
        return -FI_EAGAIN;
    }
    device->polls++;
    poll_real_provider(device);

    struct operation *due[TRANSMITS_MAX + RECEIVES_MAX];
    struct fi_cq_msg_entry *entries = buffer;
    uint64_t now = microseconds();
    size_t due_count = find_due(device, due, now), count = 0;
    bool may_issue = true;
    for (size_t each = 0; each < due_count; each++) {
        struct operation *operation = due[each];
        if (operation->error) {
            device->failed = operation;
        } else if (operation->parts_issued < operation->part_count) {
            may_issue = may_issue && issue(device, operation, now);
        } else if (count < room) {
            entries[count] = (struct fi_cq_msg_entry){.len = operation->received_bytes};
            entries[count++].op_context = finish(device, operation);
        }
    }
    return count ? (ssize_t)count : device->failed ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_failure(struct fid_cq *queue, struct fi_cq_err_entry *entry, uint64_t flags) {
    (void)flags;
    ENTER(DEVICE_OF(queue, queue));
    if (!device->failed)
        return -FI_EAGAIN;
    *entry = (struct fi_cq_err_entry){.err = device->failed->error};
    entry->op_context = finish(device, device->failed);
    return 1;
}

struct fi_ops_cq queue_methods = {.read = read_queue, .readerr = read_failure};
