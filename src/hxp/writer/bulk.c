#include "hxp/writer/bulk.h"

#include <string.h>

/* Blobs up to this size come first in the file, so that reading scales and biases does not page in weights. Larger ones
 * are paged out after they are read here, if they are mapped. */
#define LARGEST_SMALL_BLOB_BYTES 65536
/* There is a debug file only if it takes this much out of the program. Tiny blobs, such as shapes, never go there. */
#define LEAST_DEBUG_FILE_BYTES ((uint64_t)256 << 10)
#define LARGEST_TINY_BLOB_BYTES 256

static bool is_large(const hx_bulk *entry) { return entry->size > LARGEST_SMALL_BLOB_BYTES; }

static void page_out(const hx_bulk *entry) {
    if (is_large(entry)) hx_blob_page_out(entry->blob, entry->data, entry->size);
}

hx_bulk *hx_add_bulk(hx_bulk_list *list, hx_bulk wanted) {
    if (wanted.data) wanted.hash = hx_hash(wanted.data, wanted.size, 0);
    list->by_hash.arena = list->arena;
    hx_bulk *entry = hx_table_get(&list->by_hash, wanted.hash);
    if (entry && entry->size == wanted.size && entry->data && wanted.data &&
        (entry->data == wanted.data || memcmp(entry->data, wanted.data, wanted.size) == 0)) {
        entry->is_read |= wanted.is_read;
        page_out(entry);
    } else {
        wanted.number = list->all.count + 1;
        entry = hx_arena_copy(list->arena, &wanted, 1, sizeof wanted);
        if (!entry || !HX_PUSH(list->arena, &list->all, entry) || !hx_table_put(&list->by_hash, wanted.hash, entry))
            return NULL;
    }
    page_out(&wanted);
    return entry;
}

static bool is_recoverable(const hx_module *module, uint64_t hash) {
    for (size_t i = 0; i < module->ir.roundings.count; i++) {
        const hx_rounding *rounding = &module->ir.roundings.items[i];
        if (rounding->rounded_hash == hash && hx_table_get(&module->recoverable, rounding->source_hash)) return true;
    }
    return hx_table_get(&module->recoverable, hash);
}

static bool stays_in_program(const hx_bulk *entry) { return entry->is_read || entry->size <= LARGEST_TINY_BLOB_BYTES; }

bool hx_is_rebuilt(const hx_module *module, const hx_bulk *entry) {
    return !entry->data || (!stays_in_program(entry) && is_recoverable(module, entry->hash));
}

static int preferred_home(const hx_module *module, const hx_bulk *entry) {
    if (hx_is_rebuilt(module, entry)) return 0;
    if (stays_in_program(entry)) return HX_BLOB_IN_PROGRAM;
    return module->omits_npu_weights ? 0 : HX_BLOB_IN_DEBUG_FILE;
}

void hx_place_bulk(hx_bulk_list *list, const hx_module *module, bool allows_debug_file) {
    uint64_t unread_bytes = 0;
    for (size_t i = 0; i < list->all.count; i++) {
        hx_bulk *entry = list->all.items[i];
        entry->home = preferred_home(module, entry);
        if (entry->home == HX_BLOB_IN_DEBUG_FILE) unread_bytes += entry->size;
    }
    hx_lay_out_bulk(list, allows_debug_file && unread_bytes >= LEAST_DEBUG_FILE_BYTES);
}

void hx_lay_out_bulk(hx_bulk_list *list, bool has_debug_file) {
    for (int large = 0; large < 2; large++) {
        for (size_t i = 0; i < list->all.count; i++) {
            hx_bulk *entry = list->all.items[i];
            if (!entry->home || is_large(entry) != large) continue;
            if (!has_debug_file) entry->home = HX_BLOB_IN_PROGRAM;
            uint64_t *end = &list->sizes[entry->home];
            entry->offset = hx_round_up(*end, entry->size < HX_BULK_ALIGNMENT ? HX_BLOB_ALIGNMENT : HX_BULK_ALIGNMENT);
            *end = entry->offset + entry->size;
        }
    }
}

static void pad_to(hx_output_file *file, uint64_t offset) {
    static const char zeros[HX_BULK_ALIGNMENT];
    hx_output_write(file, zeros, offset - file->size);
}

void hx_write_bulk(const hx_bulk_list *list, int home, uint64_t start, hx_output_file *file) {
    pad_to(file, start);
    for (int large = 0; large < 2; large++) {
        for (size_t i = 0; i < list->all.count; i++) {
            const hx_bulk *entry = list->all.items[i];
            if (entry->home != home || is_large(entry) != large) continue;
            pad_to(file, start + entry->offset);
            hx_output_write(file, entry->data, entry->size);
            page_out(entry);
        }
    }
}
