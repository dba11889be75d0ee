/* Tries the stand-in itself, with two endpoints in one thread. The argument names a breach to
 * commit in a write; `order` and `progress` commit none, and print what they saw. */
#include "strict.h"

#include <stdio.h>

enum { WRITES = 64, IDLE_POLLS = 10000 };

#define CHECK(call) ((call) < 0 ? (fprintf(stderr, "%s failed\n", #call), exit(2)) : (void)0)

struct side {
    struct fid_domain *domain;
    struct fid_cq *queue;
    struct fid_av *addresses;
    struct fid_ep *endpoint;
    struct fid_mr *region;
    uint64_t words[WRITES];
};

static struct side origin, target;
/* The origin's words, in the target's domain. */
static struct fid_mr *foreign_region;
static struct fi_context2 contexts[WRITES];
static const char *mode;
static int refusals;

static bool is(const char *name) {
    return !strcmp(mode, name);
}

static void open_side(struct side *side, uint64_t access) {
    struct fi_info *hints = fi_allocinfo(), *offers;
    hints->caps = FI_MSG | FI_RMA;
    hints->mode = FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &offers));
    struct fid_fabric *fabric;
    CHECK(fi_fabric(offers->next->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, offers->next, &side->domain, NULL));
    struct fi_cq_attr shape = {.format = FI_CQ_FORMAT_MSG};
    CHECK(fi_cq_open(side->domain, &shape, &side->queue, NULL));
    CHECK(fi_av_open(side->domain, &(struct fi_av_attr){0}, &side->addresses, NULL));
    CHECK(fi_endpoint(side->domain, offers->next, &side->endpoint, NULL));
    CHECK(fi_ep_bind(side->endpoint, &side->addresses->fid, 0));
    CHECK(fi_ep_bind(side->endpoint, &side->queue->fid, FI_SEND | FI_RECV));
    CHECK(fi_enable(side->endpoint));
    CHECK(fi_mr_reg(side->domain, side->words, sizeof side->words, access, 0, 1, 0, &side->region,
                    NULL));
}

/* Writes the origin's word `from` to the target's word `to`. */
static void post_write(int from, int to) {
    struct fid_mr *region = is("other-domain") ? foreign_region : origin.region;
    void *descriptor = is("no-descriptor") ? NULL : fi_mr_desc(region);
    struct iovec data = {&origin.words[is("outside-region") ? WRITES : from], 8};
    struct fi_rma_iov place = {
        .addr = is("offset") ? 0 : (uintptr_t)&target.words[to],
        .len = 8,
        .key = is("own-key") ? 1 : fi_mr_key(target.region),
    };
    void *context = is("no-context") ? NULL : &contexts[is("same-context") ? 0 : from];
    struct fi_msg_rma message = {&data, &descriptor, 1, is("unknown-peer"), &place, 1, context, 0};
    uint64_t flags = FI_COMPLETION | (is("no-delivery") ? 0 : FI_DELIVERY_COMPLETE);
    while (fi_writemsg(origin.endpoint, &message, flags) == -FI_EAGAIN)
        refusals++;
}

/* The number of a write that has completed, or -1. */
static int poll_side(struct side *side) {
    struct fi_cq_msg_entry entry;
    ssize_t count = fi_cq_read(side->queue, &entry, 1);
    if (count == -FI_EAGAIN)
        return -1;
    CHECK(count);
    return (struct fi_context2 *)entry.op_context - contexts;
}

static int await_write(void) {
    int write;
    while ((write = poll_side(&origin)) < 0)
        poll_side(&target);
    return write;
}

/* In each round, all the writes go to one word. */
static void count_disorder(void) {
    int overtaken = 0, reported_late = 0;
    for (int round = 0; round < WRITES; round++) {
        for (int write = 0; write < WRITES; write++)
            post_write(write, round);
        for (int count = 0, previous = 0; count < WRITES; count++) {
            int write = await_write();
            reported_late += write < previous;
            previous = write;
        }
        overtaken += target.words[round] != origin.words[WRITES - 1];
    }
    printf("overtaken %d reported_late %d refusals %d\n", overtaken, reported_late, refusals);
}

static void watch_idle_target(void) {
    post_write(0, 0);
    await_write();
    post_write(1, 1);
    int completions = 0;
    for (int polls = 0; polls < IDLE_POLLS; polls++)
        completions += poll_side(&origin) >= 0;
    printf("idle: completions %d word %lu\n", completions, target.words[1]);
    await_write();
    printf("polling: word %lu\n", target.words[1]);
}

int main(int count, char **arguments) {
    mode = count == 2 ? arguments[1] : "";
    open_side(&origin, is("wrong-access") ? FI_READ : FI_WRITE);
    open_side(&target, FI_REMOTE_WRITE);
    CHECK(fi_mr_reg(target.domain, origin.words, sizeof origin.words, FI_WRITE, 0, 2, 0,
                    &foreign_region, NULL));
    char address[64];
    CHECK(fi_getname(&target.endpoint->fid, address, &(size_t){sizeof address}));
    CHECK(fi_av_insert(origin.addresses, address, 1, NULL, 0, NULL));
    for (int word = 0; word < WRITES; word++)
        origin.words[word] = word + 1;

    if (is("order")) {
        count_disorder();
    } else if (is("progress")) {
        watch_idle_target();
    } else {
        post_write(0, 0);
        post_write(1, 1);
        if (is("moved-context"))
            contexts[0] = contexts[2];
        if (is("closed-region"))
            fi_close(&origin.region->fid);
        await_write();
        await_write();
    }
    CHECK(fi_close(&origin.endpoint->fid));
    CHECK(fi_close(&target.endpoint->fid));
}
