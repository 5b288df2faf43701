/* Memory, logging and progress through the application's hx_host, which may be NULL everywhere. */
#ifndef HX_BASE_HOST_H
#define HX_BASE_HOST_H

#include "base/error.h"

#define HX_ALIGNMENT 64

/* Aligned to HX_ALIGNMENT. NULL on overflow or when out of memory. Size 0 succeeds. */
void *hx_alloc(const hx_host *host, size_t count, size_t size);
void *hx_alloc_zeroed(const hx_host *host, size_t count, size_t size);
void hx_free(const hx_host *host, void *memory);

void hx_log(const hx_host *host, hx_log_level level, const char *format, ...) HX_PRINTF(3);
/* Reports progress. Returns HX_CANCELLED if the application's callback asks to stop. */
hx_status hx_progress(const hx_host *host, const char *step, uint64_t done, uint64_t total, hx_error *error);

/* Copies a public struct whose first member is its size, which may differ between releases. NULL gives all zeros. */
hx_status hx_options_copy(void *ours, size_t our_size, const void *theirs, hx_error *error);
/* Copies a host in the same way, and checks that it has both `allocate` and `release`, or neither. */
hx_status hx_host_copy(hx_host *ours, const hx_host *theirs, hx_error *error);

/* A monotonic clock. */
double hx_now_ms(void);

#endif
