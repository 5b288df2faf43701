#include "base/pages.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/number.h"

/* Defines Linux's madvise codes if the system headers are too old to have them. An older kernel just rejects them. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* For a smaller block, page faults would cost more than the memory is worth. */
#define LEAST_RETURNED_BYTES ((size_t)256 << 10)

/* Calls madvise on the whole pages inside the block. */
static inline void advise(char *memory, size_t bytes, int advice) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = hx_round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    if (bytes >= skipped + page) (void)madvise(memory + skipped, (bytes - skipped) / page * page, advice);
}

void hx_prefer_huge_pages(void *memory, size_t bytes) { advise(memory, bytes, MADV_HUGEPAGE); }
void hx_fault_in(void *memory, size_t bytes) { advise(memory, bytes, MADV_POPULATE_WRITE); }
void hx_page_in(const void *memory, size_t bytes) { advise((char *)memory, bytes, MADV_POPULATE_READ); }

void hx_zero_pages(void *memory, size_t bytes) {
    char *start = memory;
    size_t page = (size_t)sysconf(_SC_PAGESIZE), head = hx_round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    size_t whole = bytes >= LEAST_RETURNED_BYTES ? (bytes - head) / page * page : 0;
    if (whole && madvise(start + head, whole, MADV_DONTNEED) == 0) {
        memset(start, 0, head);
        memset(start + head + whole, 0, bytes - head - whole);
    } else {
        memset(start, 0, bytes);
    }
}
