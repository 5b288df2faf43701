/* Cuts a module's graphs into layers, which are the units whose precision a search may raise. A layer is a product, a
 * norm or a residual sum, with the cheap nodes that follow it. All the nodes from one PyTorch node are in one layer, in
 * every method, so that a choice of precisions can be written as pins. */
#ifndef HX_QUANTIZE_LAYERS_H
#define HX_QUANTIZE_LAYERS_H

#include "quantize/quantizer.h"

typedef struct hx_layer {
    size_t index;
    hx_precision start;                 /* what the options gave it */
    double weighted_work, other_work;   /* multiply-accumulates and the like, in nodes with a weight and in the rest */
    HX_LIST(struct hx_layer *) readers; /* the other layers that read its results */
} hx_layer;

typedef struct hx_layers {
    HX_LIST(hx_layer *) all; /* in running order */
    hx_table by_name;        /* each PyTorch node's layer, if it has one */
} hx_layers;

/* Nodes in float are in no layer, and nor are pinned ones unless `takes_pinned` is set. */
hx_status hx_cut_into_layers(hx_arena *arena, const hx_quantizer *methods, size_t count, bool takes_pinned,
                             hx_layers *out, hx_error *error);
static inline hx_layer *hx_layer_of(const hx_layers *layers, const hx_source *source) {
    return hx_table_get_text(&layers->by_name, source->name);
}

/* Writes as "PATTERN=PRECISION" the layers that `precisions`, which is by layer, raises. A pattern is the largest
 * module in which all layers are raised alike, or else a node's name. */
hx_status hx_write_pins(hx_arena *arena, const hx_quantizer *methods, size_t count, const hx_layers *layers,
                        const hx_precision *precisions, hx_strings *out, hx_error *error);

/* The work of a layer at a precision, and of a whole graph under its plan as a multiple of its work at w8a8. */
double hx_layer_cost(const hx_layer *layer, hx_precision precision);
double hx_relative_cost(const hx_quantizer *q);

#endif
