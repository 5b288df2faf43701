/* SentencePiece's precompiled character map, which T5 and XLM-R normalize with. It is a double-array trie, in the
 * layout of the darts-clone library, from strings to their replacements. */
#ifndef HX_TEXT_CHARSMAP_H
#define HX_TEXT_CHARSMAP_H

#include "base/arena.h"
#include "text/edit.h"

typedef struct hx_charsmap {
    const uint32_t *units;
    size_t unit_count;
    hx_slice replacements; /* each ends in NUL */
} hx_charsmap;

hx_status hx_read_charsmap(hx_arena *arena, const char *base64, hx_charsmap *out, hx_error *error);
void hx_apply_charsmap(const hx_charsmap *map, hx_edit *edit);

#endif
