/* The functions that libfabric exports, and the offer that the stand-in makes. */
#include "strict.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

#define EXPORT __attribute__((visibility("default")))
#define REAL(function) ((typeof(&function))dlsym(real_library, #function))

static const int MEMORY_RULES = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

static void *real_library;
struct fi_info *real_offer;
bool is_fork_safe;

void breach(const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "strict efa: breach: %s\n", message);
    abort();
}

bool is_set_to(const char *variable, const char *value) {
    return getenv(variable) && !strcmp(getenv(variable), value);
}

__attribute__((constructor)) static void load(void) {
    /* The real library calls its own exports, which must not lead back here. */
    real_library = dlopen(REAL_LIBFABRIC, RTLD_NOW | RTLD_DEEPBIND);
    REQUIRE(real_library, "%s", dlerror());
}

/* The first call is also when libfabric reads its settings. */
static void find_real_offer(void) {
    is_fork_safe = is_set_to("FI_EFA_FORK_SAFE", "1");
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_RMA | FI_ATOMIC;
    hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->av_type = FI_AV_TABLE;
    int status = REAL(fi_getinfo)(FI_VERSION(1, 17), "127.0.0.1", 0, FI_SOURCE, hints, &real_offer);
    REQUIRE(!status, "the real library has no tcp on loopback");
    fi_freeinfo(hints);
}

static bool can_meet(const struct fi_info *hints) {
    uint64_t capabilities = FI_MSG | FI_RMA | FI_LOCAL_COMM | FI_REMOTE_COMM;
    if (!is_set_to("STRICT_EFA_ATOMICS", "0"))
        capabilities |= FI_ATOMIC;
    const char *provider = hints->fabric_attr->prov_name;
    return (!provider || !strcmp(provider, "efa")) && !(hints->caps & ~capabilities) &&
           hints->ep_attr->type == FI_EP_RDM && hints->mode & FI_CONTEXT2 &&
           (hints->domain_attr->mr_mode & MEMORY_RULES) == MEMORY_RULES &&
           hints->domain_attr->data_progress != FI_PROGRESS_AUTO &&
           !((hints->tx_attr->msg_order | hints->rx_attr->msg_order) & ~FI_ORDER_SAS);
}

static void rename_to(char **name, const char *new_name) {
    free(*name);
    *name = strdup(new_name);
}

static struct fi_info *offer(uint32_t version, const struct fi_info *hints, const char *provider,
                             const char *domain) {
    struct fi_info *info = fi_dupinfo(real_offer);
    rename_to(&info->fabric_attr->prov_name, provider);
    rename_to(&info->fabric_attr->name, "efa");
    rename_to(&info->domain_attr->name, domain);
    info->fabric_attr->api_version = version;
    info->caps = hints->caps | (hints->caps & FI_REMOTE_COMM ? 0 : FI_LOCAL_COMM | FI_REMOTE_COMM);
    info->mode = FI_CONTEXT2;
    info->addr_format = FI_ADDR_EFA;
    info->domain_attr->mr_mode = MEMORY_RULES;
    info->tx_attr->msg_order = hints->tx_attr->msg_order;
    info->rx_attr->msg_order = hints->rx_attr->msg_order;
    info->tx_attr->inject_size = INJECT_BYTES;
    info->tx_attr->size = TRANSMITS_MAX;
    info->rx_attr->size = RECEIVES_MAX;
    info->ep_attr->max_order_raw_size = 0;
    info->ep_attr->max_order_war_size = 0;
    info->ep_attr->max_order_waw_size = 0;
    return info;
}

EXPORT int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct fi_info **info) {
    REQUIRE(hints && !node && !service && !flags, "the stand-in answers only to hints");
    if (version > fi_version())
        return -FI_ENOSYS;
    if (!real_offer)
        find_real_offer();
    if (!can_meet(hints))
        return -FI_ENODATA;
    /* Whoever takes the first offer without looking gets the wrong one. */
    *info = offer(version, hints, "efa;ofi_rxd", "strict0-dgrm");
    (*info)->next = offer(version, hints, "efa", "strict0-rdm");
    return 0;
}

EXPORT int fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **out, void *context) {
    REQUIRE(!strcmp(attributes->prov_name, "efa"), "opened %s", attributes->prov_name);
    struct fid_fabric *real;
    int status = REAL(fi_fabric)(real_offer->fabric_attr, &real, context);
    return status ? status : open_fabric(real, out);
}

EXPORT struct fi_info *fi_dupinfo(const struct fi_info *info) {
    return REAL(fi_dupinfo)(info);
}

EXPORT void fi_freeinfo(struct fi_info *info) {
    REAL(fi_freeinfo)(info);
}

EXPORT const char *fi_strerror(int code) {
    return REAL(fi_strerror)(code);
}

EXPORT uint32_t fi_version(void) {
    return FI_VERSION(1, 18);
}
