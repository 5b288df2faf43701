/* The part of hx_import_options that rules can see. */
#ifndef HX_IMPORT_CORE_OPTIONS_H
#define HX_IMPORT_CORE_OPTIONS_H

#include "base/arena.h"

/* The room for what the masks and NMS nodes that match may select. */
typedef struct hx_capacity {
    const char *pattern; /* for a node's name or module; NULL: any that no other pattern matches */
    int64_t capacity;
    bool is_used; /* set by the import */
} hx_capacity;

typedef enum hx_import_mode {
    HX_IMPORT_AS_EXPORTED, /* live dropout is refused */
    HX_IMPORT_TRAINING,  /* dropout takes noise from inputs that follow the model's; frozen norms keep their statistics
                          */
    HX_IMPORT_EVALUATION /* as if model.eval() had been called */
} hx_import_mode;

typedef struct hx_rule_options {
    hx_import_mode mode;
    bool reduced_precision;
    hx_capacity *capacities;
    size_t capacity_count;
} hx_rule_options;

typedef HX_LIST(const char *) hx_warnings;

#endif
