#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/number.h"

/* Defines Linux's madvise codes if the system headers are too old to have them. An older kernel just rejects them. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* Calls madvise on the whole pages inside the block. */
static inline void advise(char *memory, size_t bytes, int advice) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = hx_round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    if (bytes >= skipped + page) (void)madvise(memory + skipped, (bytes - skipped) / page * page, advice);
}

void hx_prefer_huge_pages(void *memory, size_t bytes) { advise(memory, bytes, MADV_HUGEPAGE); }
void hx_fault_in(void *memory, size_t bytes) { advise(memory, bytes, MADV_POPULATE_WRITE); }
void hx_page_in(const void *memory, size_t bytes) { advise((char *)memory, bytes, MADV_POPULATE_READ); }
