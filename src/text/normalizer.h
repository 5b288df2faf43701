/* The normalizer: the steps that rewrite text before it is split into words. */
#ifndef HX_TEXT_NORMALIZER_H
#define HX_TEXT_NORMALIZER_H

#include "text/pattern.h"

typedef struct hx_normalizer {
    hx_spec_store *store;
    HX_LIST(struct hx_normalizer_step) steps;
} hx_normalizer;

/* `section` may be NULL. */
hx_status hx_read_normalizer(hx_spec_store *store, const hx_json *section, hx_normalizer *out, hx_error *error);

enum { HX_NORMALIZER_BUFFERS = 4 };

/* Points `marked` at the result, which may be in one of the buffers. */
hx_status hx_normalize(const hx_normalizer *normalizer, hx_matcher *matcher, hx_buffer buffers[HX_NORMALIZER_BUFFERS],
                       hx_marked_text *marked, hx_error *error);

#endif
