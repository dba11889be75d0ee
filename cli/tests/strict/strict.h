/* A stand-in libfabric.so.1 with one provider, `efa`, which holds its caller to EFA's contract.
 *
 * The real library's `tcp;ofi_rxm` carries the data, over loopback. The terms are the harshest of
 * those of the `efa` and `efa-direct` fabrics. A breach aborts the process. Entries of the method
 * tables that Farside does not call are null.
 *
 *   STRICT_EFA_SEED=N         chooses the delays and the refusals
 *   STRICT_EFA_ATOMICS=0      offers no atomics, rather than emulated ones
 *   STRICT_EFA_FAULT=KIND     `unreachable` fails every operation; `internal`, the provider itself
 *   FI_EFA_USE_DEVICE_RDMA=0  as on EFA: reads and writes are emulated, and so land only once
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { INJECT_BYTES = 32, TRANSMITS_MAX = 256, RECEIVES_MAX = 256, PEERS_MAX = 1024 };

/* A key is its region's address above a serial number, from which an origin finds the offset that
 * the real provider wants. */
enum { SERIAL_BITS = 16 };

struct region {
    struct fid_mr fid;
    struct fid_mr *real;
    struct device *device;
    struct region *next;
    const char *start;
    size_t bytes;
    uint64_t access;
    size_t operations;
};

enum kind { SEND, RECEIVE, WRITE, READ, FETCH, COMPARE };

/* The part of an operation's buffer that one call to the real provider moves. */
struct part {
    size_t offset, bytes;
};

struct operation {
    enum kind kind;
    struct fi_context2 *context;
    /* The data or the operand, the result, and the value to compare with. */
    char *buffer;
    void *result;
    const void *compare;
    struct region *regions[3];
    char injected[INJECT_BYTES];
    fi_addr_t peer;
    uint64_t offset, key;
    enum fi_op update;
    /* Parts go one after another, each after a delay of its own. So does the completion. */
    struct part parts[3];
    int part_count, parts_issued;
    bool is_with_real_provider;
    uint64_t due_poll, due_microseconds, refused_since;
    /* Its place among all posts, and among the sends to its peer. */
    uint64_t number, turn;
    size_t received_bytes;
    int error;
};

/* A domain, with the one endpoint, address vector and completion queue that it allows. A process
 * may have many, in different threads. */
struct device {
    struct fid_domain domain;
    struct fid_cq queue;
    struct fid_av addresses;
    struct fid_ep endpoint;
    struct fid_domain *real_domain;
    struct fid_cq *real_queue;
    struct fid_av *real_addresses;
    struct fid_ep *real_endpoint;
    struct event_queue *events;
    struct region *regions;
    struct operation *operations[TRANSMITS_MAX + RECEIVES_MAX], *failed;
    size_t operation_count, receives;
    bool is_inserted[PEERS_MAX];
    struct {
        uint64_t posted, issued;
    } sends[PEERS_MAX];
    uint64_t random, polls, posts, latest_issued;
    uint64_t refusals, overtakings, repeats;
    bool has_atomics, has_rdma, has_shared_memory, is_unreachable, is_faulty, is_enabled;
    atomic_flag is_entered;
};

struct event_queue {
    struct fid_eq fid;
    int error;
};

#define DEVICE_OF(pointer, member) container_of((void *)(pointer), struct device, member)

/* Opens a call. FI_THREAD_DOMAIN forbids another into the same domain until it returns. */
#define ENTER(owner) struct device *device __attribute__((cleanup(leave))) = enter(owner)

#define REQUIRE(condition, ...) ((condition) ? (void)0 : breach(__VA_ARGS__))

/* library.c */
_Noreturn __attribute__((format(printf, 1, 2))) void breach(const char *format, ...);
bool is_set_to(const char *variable, const char *value);
extern struct fi_info *real_offer;
extern bool is_fork_safe;

/* objects.c */
struct device *enter(struct device *device);
void leave(struct device **device);
int open_fabric(struct fid_fabric *real, struct fid_fabric **out);

/* memory.c */
extern struct fi_ops_mr region_methods;
struct region *use_region(struct device *device, void *descriptor, const void *start, size_t bytes,
                          uint64_t access);

/* post.c */
extern struct fi_ops_msg message_methods;
extern struct fi_ops_rma rma_methods;
extern struct fi_ops_atomic atomic_methods;
void retire(struct device *device, size_t place);
bool is_context_intact(const struct operation *operation);

/* progress.c */
extern struct fi_ops_cq queue_methods;
uint64_t random_below(struct device *device, uint64_t bound);
void delay(struct device *device, struct operation *operation);
