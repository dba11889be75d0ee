/* Registration: local descriptors, the provider's keys, and memory that stays mapped. */
#include "strict.h"

#include <sys/mman.h>
#include <unistd.h>

static bool is_mapped(const char *start, size_t bytes) {
    size_t into_page = (uintptr_t)start % getpagesize();
    return !msync((void *)(start - into_page), into_page + bytes, MS_ASYNC);
}

static int close_region(struct fid *fid) {
    struct region *region = (struct region *)fid;
    ENTER(region->device);
    REQUIRE(!region->operations, "closed a region that an operation is using");
    REQUIRE(is_mapped(region->start, region->bytes), "unmapped a region before closing it");
    struct region **link = &device->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    int status = fi_close(&region->real->fid);
    free(region);
    return status;
}

static int open_region(struct fid *domain, const void *start, size_t bytes, uint64_t access,
                       uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **out,
                       void *context) {
    static struct fi_ops life = {.close = close_region};
    (void)requested_key;
    ENTER(DEVICE_OF(domain, domain));
    REQUIRE(bytes && !offset && !flags, "registered no bytes, or with an offset or flags");
    if (!is_mapped(start, bytes))
        return -FI_EFAULT;
    static _Atomic uint64_t serials;
    uint64_t serial = ++serials;
    uint64_t key = (uintptr_t)start << SERIAL_BITS | serial % (1 << SERIAL_BITS);
    struct fid_mr *real;
    int status = fi_mr_reg(device->real_domain, start, bytes, access, 0, key, 0, &real, NULL);
    if (status)
        return status;
    struct region *region = malloc(sizeof *region);
    *region = (struct region){
        /* No descriptor is given out twice, so a stale one or another domain's cannot pass. */
        .fid = {{FI_CLASS_MR, context, &life}, .mem_desc = (void *)serial, .key = key},
        .real = real,
        .device = device,
        .next = device->regions,
        .start = start,
        .bytes = bytes,
        .access = access,
    };
    device->regions = region;
    *out = &region->fid;
    return 0;
}

struct fi_ops_mr region_methods = {.reg = open_region};

struct region *use_region(struct device *device, void *descriptor, const void *start, size_t bytes,
                          uint64_t access) {
    struct region *region = device->regions;
    while (region && region->fid.mem_desc != descriptor)
        region = region->next;
    REQUIRE(region, "a buffer lacks the descriptor of an open region");
    size_t offset = (uintptr_t)start - (uintptr_t)region->start;
    REQUIRE(offset < region->bytes && bytes <= region->bytes - offset,
            "a buffer lies outside its descriptor's region");
    REQUIRE(region->access & access, "a buffer's region was not registered for this use");
    return region;
}
