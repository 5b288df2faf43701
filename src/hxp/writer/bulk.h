/* The bulk data of a program that is being written: which blobs there are, and in which file each one goes. */
#ifndef HX_HXP_WRITER_BULK_H
#define HX_HXP_WRITER_BULK_H

#include "base/file.h"
#include "hxp/layout.h"
#include "ir/module.h"

typedef struct hx_bulk {
    const void *data;    /* NULL if only the hash is known */
    const hx_blob *blob; /* optional: what `data` lies in */
    size_t size;
    uint64_t hash;
    bool is_read;  /* by a run. If not, an NPU context holds the same numbers */
    size_t number; /* the blob's reference in the file */
    int home;      /* after hx_place_bulk: an hx_blob_home, or 0 if it is left out */
    uint64_t offset;
} hx_bulk;

typedef struct hx_bulk_list {
    hx_arena *arena;
    HX_LIST(hx_bulk *) all;
    hx_table by_hash;
    uint64_t sizes[HX_BLOB_IN_DEBUG_FILE + 1]; /* after hx_place_bulk: the bytes of data in each home */
} hx_bulk_list;

/* Returns the entry with these contents, which is added if it is new. NULL when out of memory. */
hx_bulk *hx_add_bulk(hx_bulk_list *list, hx_bulk wanted);
/* Whether the file leaves a blob out, for the debugger to rebuild from the model. */
bool hx_is_rebuilt(const hx_module *module, const hx_bulk *entry);
/* Gives each blob its home and its offset. */
void hx_place_bulk(hx_bulk_list *list, const hx_module *module, bool allows_debug_file);
/* Gives an offset to each blob that has a home. With no debug file, all of those go into the program. */
void hx_lay_out_bulk(hx_bulk_list *list, bool has_debug_file);
/* Pads the file up to `start`, and writes the blobs of one home from there. */
void hx_write_bulk(const hx_bulk_list *list, int home, uint64_t start, hx_output_file *file);

#endif
