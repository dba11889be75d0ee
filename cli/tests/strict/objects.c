/* Opens, binds and closes the fabric, the domain, the queues and the endpoint. */
#include "strict.h"

#include <stdio.h>

/* From 1.18's rdma/fi_ext.h. */
enum { RNR_RETRY = -(0xefa << 16), EMULATED_READ, EMULATED_WRITE, EMULATED_ATOMICS };

struct fabric {
    struct fid_fabric fid;
    struct fid_fabric *real;
};

struct device *enter(struct device *device) {
    REQUIRE(!atomic_flag_test_and_set(&device->is_entered), "two threads are in one domain");
    return device;
}

void leave(struct device **device) {
    atomic_flag_clear(&(*device)->is_entered);
}

static int close_endpoint(struct fid *fid) {
    ENTER(DEVICE_OF(fid, endpoint));
    int status = fi_close(&device->real_endpoint->fid);
    device->real_endpoint = NULL;
    device->is_enabled = false;
    while (device->operation_count)
        retire(device, 0);
    fprintf(stderr,
            "strict efa: device_rdma %d shared_memory %d fork_safe %d refusals %lu overtakings %lu "
            "repeats %lu\n",
            device->has_rdma, device->has_shared_memory, is_fork_safe, device->refusals,
            device->overtakings, device->repeats);
    return status;
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags) {
    ENTER(DEVICE_OF(fid, endpoint));
    REQUIRE(!device->is_enabled, "bound an endpoint that is enabled");
    if (other->fclass == FI_CLASS_EQ) {
        device->events = (struct event_queue *)other;
        return 0;
    }
    bool is_queue = other == &device->queue.fid;
    REQUIRE(is_queue || other == &device->addresses.fid, "bound an object of another domain");
    struct fid *real = is_queue ? &device->real_queue->fid : &device->real_addresses->fid;
    return fi_ep_bind(device->real_endpoint, real, flags);
}

static int control_endpoint(struct fid *fid, int command, void *argument) {
    ENTER(DEVICE_OF(fid, endpoint));
    int status = fi_control(&device->real_endpoint->fid, command, argument);
    device->is_enabled |= command == FI_ENABLE && !status;
    return status;
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *bytes) {
    ENTER(DEVICE_OF(fid, endpoint));
    if (level != FI_OPT_ENDPOINT || name < EMULATED_READ || name > EMULATED_ATOMICS)
        return -FI_ENOPROTOOPT;
    if (*bytes < sizeof(bool))
        return -FI_ETOOSMALL;
    *(bool *)value = name == EMULATED_ATOMICS || !device->has_rdma;
    *bytes = sizeof(bool);
    return 0;
}

static int get_name(struct fid *fid, void *address, size_t *bytes) {
    ENTER(DEVICE_OF(fid, endpoint));
    REQUIRE(device->is_enabled, "an endpoint has no address until it is enabled");
    return fi_getname(&device->real_endpoint->fid, address, bytes);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *context) {
    static struct fi_ops life = {
        .close = close_endpoint, .bind = bind_endpoint, .control = control_endpoint};
    static struct fi_ops_ep options = {.getopt = get_option};
    static struct fi_ops_cm naming = {.getname = get_name};
    ENTER(DEVICE_OF(domain, domain));
    REQUIRE(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS,
            "the stand-in keeps sends in order, which was not asked for");
    device->endpoint = (struct fid_ep){
        .fid = {FI_CLASS_EP, context, &life},
        .ops = &options,
        .cm = &naming,
        .msg = &message_methods,
        .rma = &rma_methods,
        .atomic = &atomic_methods,
    };
    *out = &device->endpoint;
    return fi_endpoint(device->real_domain, real_offer, &device->real_endpoint, NULL);
}

static int close_queue(struct fid *fid) {
    ENTER(DEVICE_OF(fid, queue));
    REQUIRE(!device->real_endpoint, "closed a completion queue before its endpoint");
    return fi_close(&device->real_queue->fid);
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attributes,
                      struct fid_cq **out, void *context) {
    static struct fi_ops life = {.close = close_queue};
    ENTER(DEVICE_OF(domain, domain));
    /* As in 1.x, and in 2.x while the shared-memory path is on. */
    if (attributes->wait_obj != FI_WAIT_NONE || attributes->format != FI_CQ_FORMAT_MSG)
        return -FI_ENOSYS;
    device->queue = (struct fid_cq){{FI_CLASS_CQ, context, &life}, &queue_methods};
    *out = &device->queue;
    return fi_cq_open(device->real_domain, attributes, &device->real_queue, NULL);
}

static int insert_address(struct fid_av *addresses, const void *address, size_t count,
                          fi_addr_t *out, uint64_t flags, void *context) {
    ENTER(DEVICE_OF(addresses, addresses));
    REQUIRE(count == 1, "the stand-in takes one address at a time");
    fi_addr_t peer;
    int inserted = fi_av_insert(device->real_addresses, address, 1, &peer, flags, context);
    if (inserted != 1)
        return inserted;
    REQUIRE(peer < PEERS_MAX, "the stand-in has no room for another peer");
    device->is_inserted[peer] = true;
    if (out)
        *out = peer;
    return 1;
}

static int close_addresses(struct fid *fid) {
    ENTER(DEVICE_OF(fid, addresses));
    REQUIRE(!device->real_endpoint, "closed an address vector before its endpoint");
    return fi_close(&device->real_addresses->fid);
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attributes,
                          struct fid_av **out, void *context) {
    static struct fi_ops life = {.close = close_addresses};
    static struct fi_ops_av methods = {.insert = insert_address};
    ENTER(DEVICE_OF(domain, domain));
    attributes->type = FI_AV_TABLE;
    device->addresses = (struct fid_av){{FI_CLASS_AV, context, &life}, &methods};
    *out = &device->addresses;
    return fi_av_open(device->real_domain, attributes, &device->real_addresses, NULL);
}

static int query_atomic(struct fid_domain *domain, enum fi_datatype type, enum fi_op update,
                        struct fi_atomic_attr *limits, uint64_t form) {
    ENTER(DEVICE_OF(domain, domain));
    if (!device->has_atomics || type != FI_UINT64)
        return -FI_EOPNOTSUPP;
    return fi_query_atomic(device->real_domain, type, update, limits, form);
}

static int close_domain(struct fid *fid) {
    struct device *device = DEVICE_OF(fid, domain);
    REQUIRE(!device->regions, "closed a domain before its regions");
    int status = fi_close(&device->real_domain->fid);
    free(device);
    return status;
}

static uint64_t number_in(const char *variable) {
    return getenv(variable) ? strtoull(getenv(variable), NULL, 10) : 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *context) {
    static struct fi_ops life = {.close = close_domain};
    static struct fi_ops_domain methods = {
        .av_open = open_addresses,
        .cq_open = open_queue,
        .endpoint = open_endpoint,
        .query_atomic = query_atomic,
        .size = sizeof methods,
    };
    struct device *device = calloc(1, sizeof *device);
    device->domain =
        (struct fid_domain){{FI_CLASS_DOMAIN, context, &life}, &methods, &region_methods};
    static _Atomic uint64_t domains;
    device->random = number_in("STRICT_EFA_SEED") << 32 | domains++ << 16 | number_in("PMI_RANK");
    device->has_atomics = info->caps & FI_ATOMIC;
    device->has_shared_memory = info->caps & FI_LOCAL_COMM;
    device->has_rdma = info->fabric_attr->api_version >= FI_VERSION(1, 18) &&
                       !is_set_to("FI_EFA_USE_DEVICE_RDMA", "0");
    device->is_unreachable = is_set_to("STRICT_EFA_FAULT", "unreachable");
    device->is_faulty = is_set_to("STRICT_EFA_FAULT", "internal");
    *out = &device->domain;
    return fi_domain(((struct fabric *)fabric)->real, real_offer, &device->real_domain, NULL);
}

static ssize_t read_event_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags) {
    (void)flags;
    struct event_queue *events = (struct event_queue *)fid;
    if (!events->error)
        return -FI_EAGAIN;
    *entry = (struct fi_eq_err_entry){.err = events->error};
    events->error = 0;
    return sizeof *entry;
}

static int close_events(struct fid *fid) {
    free(fid);
    return 0;
}

static int open_events(struct fid_fabric *fabric, struct fi_eq_attr *attributes,
                       struct fid_eq **out, void *context) {
    static struct fi_ops life = {.close = close_events};
    static struct fi_ops_eq methods = {.readerr = read_event_error};
    (void)fabric, (void)attributes;
    struct event_queue *events = calloc(1, sizeof *events);
    events->fid = (struct fid_eq){{FI_CLASS_EQ, context, &life}, &methods};
    *out = &events->fid;
    return 0;
}

static int close_fabric(struct fid *fid) {
    int status = fi_close(&((struct fabric *)fid)->real->fid);
    free(fid);
    return status;
}

int open_fabric(struct fid_fabric *real, struct fid_fabric **out) {
    static struct fi_ops life = {.close = close_fabric};
    static struct fi_ops_fabric methods = {.domain = open_domain, .eq_open = open_events};
    struct fabric *fabric = malloc(sizeof *fabric);
    *fabric = (struct fabric){{.fid = {FI_CLASS_FABRIC, NULL, &life}, .ops = &methods}, real};
    *out = &fabric->fid;
    return 0;
}
