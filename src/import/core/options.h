/* The part of hx_import_options that rules can see. */
#ifndef HX_IMPORT_CORE_OPTIONS_H
#define HX_IMPORT_CORE_OPTIONS_H

#include "base/arena.h"

/* One --capacity option: the most entries that a mask or an NMS node may select. */
typedef struct hx_capacity {
    const char *pattern; /* matches a node's name or module. NULL is the default for all other nodes */
    int64_t capacity;
    bool is_used;     /* set by the import if the option matched a node */
    const char *text; /* the option as it was written */
} hx_capacity;

typedef enum hx_import_mode {
    HX_IMPORT_AS_EXPORTED, /* dropout in training mode draws random numbers */
    HX_IMPORT_TRAINING,    /* dropout reads noise from extra inputs; frozen norms keep their statistics */
    HX_IMPORT_EVALUATION   /* as if model.eval() had been called */
} hx_import_mode;

typedef struct hx_rule_options {
    hx_import_mode mode;
    bool reduced_precision;
    hx_capacity *capacities;
    size_t capacity_count;
} hx_rule_options;

typedef HX_LIST(const char *) hx_import_notes;

#endif
