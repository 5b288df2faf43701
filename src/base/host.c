#include "base/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void *hx_alloc(const hx_host *host, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) return NULL;
    if (bytes == 0) bytes = 1;
    if (host && host->allocate) return host->allocate(host->user, bytes, HX_ALIGNMENT);
    void *memory;
    return posix_memalign(&memory, HX_ALIGNMENT, bytes) == 0 ? memory : NULL;
}

void *hx_alloc_zeroed(const hx_host *host, size_t count, size_t size) {
    void *memory = hx_alloc(host, count, size);
    if (memory) memset(memory, 0, count * size);
    return memory;
}

void hx_free(const hx_host *host, void *memory) {
    if (!memory) return;
    if (host && host->release)
        host->release(host->user, memory);
    else
        free(memory);
}

void hx_log(const hx_host *host, hx_log_level level, const char *format, ...) {
    if (!host || !host->log) return;
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    host->log(host->user, level, message);
}

hx_status hx_progress(const hx_host *host, const char *step, uint64_t done, uint64_t total, hx_error *error) {
    if (!host || !host->progress || host->progress(host->user, step, done, total)) return HX_OK;
    return hx_fail(error, HX_CANCELLED, "cancelled");
}

hx_status hx_options_copy(void *ours, size_t our_size, const void *theirs, hx_error *error) {
    enum { LARGEST_PLAUSIBLE = 4096 };
    memset(ours, 0, our_size);
    if (theirs) {
        size_t their_size;
        memcpy(&their_size, theirs, sizeof their_size);
        if (their_size < sizeof their_size || their_size > LARGEST_PLAUSIBLE)
            return hx_fail(error, HX_BAD_ARGUMENT, "a struct's `size` is %zu: set it to the struct's sizeof",
                           their_size);
        for (size_t i = our_size; i < their_size; i++)
            if (((const char *)theirs)[i])
                return hx_fail(error, HX_VERSION_SKEW, "an option is set that hexcast %s does not have: upgrade it",
                               hx_version());
        memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    }
    memcpy(ours, &our_size, sizeof our_size);
    return HX_OK;
}

hx_status hx_host_copy(hx_host *ours, const hx_host *theirs, hx_error *error) {
    HX_TRY(hx_options_copy(ours, sizeof *ours, theirs, error));
    if (!ours->allocate != !ours->release)
        return hx_fail(error, HX_BAD_ARGUMENT, "hx_host needs both `allocate` and `release`, or neither");
    return HX_OK;
}

double hx_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}
