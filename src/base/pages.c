#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/number.h"

/* Advises on the whole pages within the block. */
static inline void advise(char *memory, size_t bytes, int advice) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = hx_round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    if (bytes >= skipped + page) (void)madvise(memory + skipped, (bytes - skipped) / page * page, advice);
}

void hx_prefer_huge_pages(void *memory, size_t bytes) {
#if defined(MADV_HUGEPAGE)
    advise(memory, bytes, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

void hx_fault_in(void *memory, size_t bytes) {
#if defined(MADV_POPULATE_WRITE)
    advise(memory, bytes, MADV_POPULATE_WRITE);
#else
    (void)memory, (void)bytes;
#endif
}

void hx_page_in(const void *memory, size_t bytes) {
#if defined(MADV_POPULATE_READ)
    advise((char *)memory, bytes, MADV_POPULATE_READ);
#else
    (void)memory, (void)bytes;
#endif
}
