/* Hints to the kernel about large blocks of memory. They affect only speed and resident size, so they never fail. */
#ifndef HX_BASE_PAGES_H
#define HX_BASE_PAGES_H

#include <stddef.h>

/* Asks for huge pages, which cause fewer TLB misses when the block is read from end to end. */
void hx_prefer_huge_pages(void *memory, size_t bytes);
/* Maps all pages of a block that is about to be written. One call costs far less than a fault for each page. */
void hx_fault_in(void *memory, size_t bytes);
/* Like hx_fault_in, for part of a mapped file that is about to be read. */
void hx_page_in(const void *memory, size_t bytes);
/* Zeroes a block from malloc. Its pages go back to the kernel, and take no memory until they are written again. */
void hx_zero_pages(void *memory, size_t bytes);

#endif
