/* Checks each operation, and refuses it or holds it. Only reading the queue sets it going. */
#include "strict.h"

enum { SCRIBBLE = 0xef };

bool is_context_intact(const struct operation *operation) {
    const unsigned char *bytes = (const void *)operation->context;
    return bytes[0] == SCRIBBLE && !memcmp(bytes, bytes + 1, sizeof *operation->context - 1);
}

static void check_context(struct device *device, const struct fi_context2 *context) {
    REQUIRE(context, "an operation lacks a context");
    for (size_t place = 0; place < device->operation_count; place++) {
        size_t apart = labs((intptr_t)context - (intptr_t)device->operations[place]->context);
        REQUIRE(apart >= sizeof *context, "reused a context before its completion");
    }
}

static bool refuses(struct device *device, enum kind kind) {
    size_t transmits = device->operation_count - device->receives;
    bool is_full = kind == RECEIVE ? device->receives == RECEIVES_MAX : transmits == TRANSMITS_MAX;
    return is_full || !random_below(device, 8);
}

/* A write's bytes land in any order, and a device that sends again may land them again. */
static void plan_write(struct device *device, struct operation *write) {
    struct part whole = write->parts[0];
    if (whole.bytes > 1 && !random_below(device, 8)) {
        size_t cut = 1 + random_below(device, whole.bytes - 1);
        write->parts[0] = (struct part){cut, whole.bytes - cut};
        write->parts[write->part_count++] = (struct part){0, cut};
    }
    if (device->has_rdma && !random_below(device, 8)) {
        write->parts[write->part_count++] = whole;
        device->repeats++;
    }
}

static ssize_t post(struct device *device, struct operation wish, size_t bytes, uint64_t flags) {
    REQUIRE(device->is_enabled, "posted to an endpoint that is not enabled");
    REQUIRE(wish.kind == RECEIVE || (wish.peer < PEERS_MAX && device->is_inserted[wish.peer]),
            "posted to an unknown peer");
    REQUIRE(!(flags & FI_FENCE), "EFA has no fence");
    REQUIRE(!(flags & FI_INJECT) || bytes <= INJECT_BYTES, "injected too many bytes");
    check_context(device, wish.context);
    if (refuses(device, wish.kind)) {
        device->refusals++;
        return -FI_EAGAIN;
    }
    struct operation *operation = malloc(sizeof *operation);
    *operation = wish;
    if (flags & FI_INJECT)
        operation->buffer = memcpy(operation->injected, wish.buffer, bytes);
    operation->parts[operation->part_count++] = (struct part){0, bytes};
    operation->number = ++device->posts;
    if (wish.kind == WRITE)
        plan_write(device, operation);
    if (wish.kind == SEND)
        operation->turn = device->sends[wish.peer].posted++;
    if (wish.kind == RECEIVE) {
        /* Receives match in the order of posting. Only their completions are held. */
        ssize_t status = fi_recv(device->real_endpoint, wish.buffer, bytes, NULL, FI_ADDR_UNSPEC,
                                 operation);
        if (status) {
            free(operation);
            return status;
        }
        operation->parts_issued = 1;
        operation->is_with_real_provider = true;
        device->receives++;
    }
    for (int each = 0; each < 3 && wish.regions[each]; each++)
        wish.regions[each]->operations++;
    memset(wish.context, SCRIBBLE, sizeof *wish.context);
    delay(device, operation);
    device->operations[device->operation_count++] = operation;
    return 0;
}

void retire(struct device *device, size_t place) {
    struct operation *operation = device->operations[place];
    device->operations[place] = device->operations[--device->operation_count];
    device->receives -= operation->kind == RECEIVE;
    for (int each = 0; each < 3 && operation->regions[each]; each++)
        operation->regions[each]->operations--;
    if (device->failed == operation)
        device->failed = NULL;
    free(operation);
}

/* The real target checks the key, and the region's end. */
static struct operation towards(enum kind kind, fi_addr_t peer, uint64_t address, uint64_t key,
                                void *context) {
    uint64_t start = key >> SERIAL_BITS;
    REQUIRE(start, "a key is not one that the provider chose");
    REQUIRE(address >= start, "a target is not a virtual address in its key's region");
    return (struct operation){
        .kind = kind, .peer = peer, .offset = address - start, .key = key, .context = context};
}

static ssize_t post_receive(struct fid_ep *endpoint, void *buffer, size_t bytes, void *descriptor,
                            fi_addr_t source, void *context) {
    (void)source;
    ENTER(DEVICE_OF(endpoint, endpoint));
    struct operation receive = {.kind = RECEIVE, .context = context, .buffer = buffer};
    receive.regions[0] = use_region(device, descriptor, buffer, bytes, FI_RECV);
    return post(device, receive, bytes, 0);
}

static ssize_t post_send(struct fid_ep *endpoint, const struct fi_msg *message, uint64_t flags) {
    ENTER(DEVICE_OF(endpoint, endpoint));
    REQUIRE(message->iov_count == 1 && message->desc, "a send needs one buffer and its descriptor");
    struct iovec data = *message->msg_iov;
    struct operation send = {
        .kind = SEND, .peer = message->addr, .context = message->context, .buffer = data.iov_base};
    send.regions[0] = use_region(device, *message->desc, data.iov_base, data.iov_len, FI_SEND);
    return post(device, send, data.iov_len, flags);
}

static ssize_t post_write(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                          uint64_t flags) {
    ENTER(DEVICE_OF(endpoint, endpoint));
    REQUIRE(message->iov_count == 1 && message->rma_iov_count == 1 && message->desc,
            "a write needs one buffer, its descriptor and one target");
    REQUIRE(flags & FI_DELIVERY_COMPLETE, "nothing would ever show that this write has landed");
    struct iovec data = *message->msg_iov;
    struct fi_rma_iov target = *message->rma_iov;
    REQUIRE(data.iov_len == target.len, "a write's two lengths differ");
    struct operation write =
        towards(WRITE, message->addr, target.addr, target.key, message->context);
    write.buffer = data.iov_base;
    write.regions[0] = use_region(device, *message->desc, data.iov_base, data.iov_len, FI_WRITE);
    return post(device, write, data.iov_len, flags);
}

static ssize_t post_read(struct fid_ep *endpoint, void *buffer, size_t bytes, void *descriptor,
                         fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    ENTER(DEVICE_OF(endpoint, endpoint));
    struct operation read = towards(READ, peer, address, key, context);
    read.buffer = buffer;
    read.regions[0] = use_region(device, descriptor, buffer, bytes, FI_READ);
    return post(device, read, bytes, 0);
}

static ssize_t post_compare(struct fid_ep *endpoint, const void *operand, size_t count,
                            void *operand_descriptor, const void *compare, void *compare_descriptor,
                            void *result, void *result_descriptor, fi_addr_t peer, uint64_t address,
                            uint64_t key, enum fi_datatype type, enum fi_op update, void *context) {
    ENTER(DEVICE_OF(endpoint, endpoint));
    REQUIRE(device->has_atomics, "posted an atomic to an endpoint that has none");
    REQUIRE(count == 1 && type == FI_UINT64 && address % 8 == 0, "an atomic is not of one word");
    struct operation atomic = towards(compare ? COMPARE : FETCH, peer, address, key, context);
    atomic.buffer = (char *)operand;
    atomic.result = result;
    atomic.compare = compare;
    atomic.update = update;
    atomic.regions[0] = use_region(device, operand_descriptor, operand, 8, FI_WRITE);
    atomic.regions[1] = use_region(device, result_descriptor, result, 8, FI_READ);
    if (compare)
        atomic.regions[2] = use_region(device, compare_descriptor, compare, 8, FI_WRITE);
    return post(device, atomic, 8, 0);
}

static ssize_t post_fetch(struct fid_ep *endpoint, const void *operand, size_t count,
                          void *operand_descriptor, void *result, void *result_descriptor,
                          fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type,
                          enum fi_op update, void *context) {
    return post_compare(endpoint, operand, count, operand_descriptor, NULL, NULL, result,
                        result_descriptor, peer, address, key, type, update, context);
}

static int is_valid(struct fid_ep *endpoint, enum fi_datatype type, enum fi_op update, size_t *count) {
    (void)endpoint, (void)update;
    *count = 1;
    return type == FI_UINT64 ? 0 : -FI_EOPNOTSUPP;
}

struct fi_ops_msg message_methods = {.recv = post_receive, .sendmsg = post_send};
struct fi_ops_rma rma_methods = {.read = post_read, .writemsg = post_write};
struct fi_ops_atomic atomic_methods = {.readwrite = post_fetch, .compwrite = post_compare,
    .readwritevalid = is_valid, .compwritevalid = is_valid};
