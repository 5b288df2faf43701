/* Advice to the system about large blocks of memory. Where it is refused, nothing changes. */
#ifndef HX_BASE_PAGES_H
#define HX_BASE_PAGES_H

#include <stddef.h>

/* For memory that is about to be filled, and then read from end to end: it takes fewer misses of the TLB. */
void hx_prefer_huge_pages(void *memory, size_t bytes);
/* One call costs far less than a fault for each page. */
void hx_fault_in(void *memory, size_t bytes);
/* The same for part of a mapped file that is about to be read. */
void hx_page_in(const void *memory, size_t bytes);

#endif
