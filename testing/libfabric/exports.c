/* libfabric.so.1 itself. Its symbols have versions, which rustc cannot give to a library's. */
int strict_getinfo(unsigned, void *, void *, unsigned long long, void *, void *);
int strict_fabric(void *, void *, void *);
void *strict_dupinfo(void *);
void strict_freeinfo(void *);
char *strict_strerror(int);
unsigned strict_version(void);

int fi_getinfo(unsigned version, void *node, void *service, unsigned long long flags, void *hints,
               void *out) {
    return strict_getinfo(version, node, service, flags, hints, out);
}
int fi_fabric(void *wanted, void *out, void *context) { return strict_fabric(wanted, out, context); }
void *fi_dupinfo(void *info) { return strict_dupinfo(info); }
void fi_freeinfo(void *info) { strict_freeinfo(info); }
char *fi_strerror(int code) { return strict_strerror(code); }
unsigned fi_version(void) { return strict_version(); }
