#include "support/fuzz.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"

static size_t held_bytes, most_bytes;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory;
    if (bytes > most_bytes || held_bytes > most_bytes - bytes || posix_memalign(&memory, alignment, bytes)) return NULL;
    held_bytes += malloc_usable_size(memory);
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    held_bytes -= malloc_usable_size(memory);
    free(memory);
}

const hx_host *fuzz_begin(size_t bytes) {
    static const hx_host host = {sizeof host, .allocate = allocate, .release = release};
    most_bytes = bytes;
    return &host;
}

void fuzz_end(void) { fuzz_require(held_bytes == 0, "memory is leaked"); }

void fuzz_require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "fault: %s\n", what);
    abort();
}

bool fuzz_succeeded(hx_status status, const hx_error *error) {
    if (status == HX_OK) return true;
    fuzz_require(error->code != HX_OK && error->message[0], "a failure has no message");
    fuzz_require(status != HX_INTERNAL, error->message);
    return false;
}

const char *fuzz_file(const void *data, size_t size) {
    static char path[32];
    static int descriptor;
    if (!path[0]) {
        descriptor = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    fuzz_require(pwrite(descriptor, data, size, 0) == (ssize_t)size && ftruncate(descriptor, (off_t)size) == 0,
                 "the input cannot be written to a file");
    return path;
}

size_t fuzz_random(uint64_t *state, size_t count) {
    ++*state;
    return hx_hash(state, sizeof *state, 0) % count;
}

size_t fuzz_replace(uint8_t *data, size_t size, size_t capacity, hx_buffer *changed) {
    bool fits = changed->size > 0 && changed->size <= capacity;
    if (fits) memcpy(data, changed->data, changed->size);
    size = fits ? changed->size : LLVMFuzzerMutate(data, size, capacity);
    hx_buffer_free(changed);
    return size;
}
