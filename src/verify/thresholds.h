/* The accuracy that each output needs: what --min-sqnr asks for, or else a default for the precision. */
#ifndef HX_VERIFY_THRESHOLDS_H
#define HX_VERIFY_THRESHOLDS_H

#include "ir/module.h"

#define HX_FLOAT_FLOOR_DB 30.0
#define HX_QUANTIZED_FLOOR_DB 20.0

typedef struct hx_threshold {
    const char *output; /* NULL: every output that no other threshold names */
    double db;
} hx_threshold;

typedef HX_LIST(hx_threshold) hx_thresholds;

/* Reads each "[OUTPUT=]DB". */
hx_status hx_parse_thresholds(hx_arena *arena, hx_strings texts, hx_thresholds *out, hx_error *error);
/* Fails if a threshold names an output that the module lacks. */
hx_status hx_check_thresholds(const hx_thresholds *thresholds, const hx_module *module, hx_error *error);
/* The SQNR in dB that the user asked of an output, or NAN. */
double hx_threshold_db(const hx_thresholds *thresholds, const hx_port *output);

typedef struct hx_floor {
    double db;
    double slice_db; /* the minimum SQNR of the worst row, column or channel */
    bool is_asked;   /* set by --min-sqnr, so even a tiny error is not excused */
} hx_floor;

hx_floor hx_floor_of(const hx_thresholds *thresholds, const hx_port *output, bool is_quantized);

/* The outputs that are logits. They are judged by KL divergence, and by SQNR only if --min-sqnr asks for that. */
typedef struct hx_logits {
    hx_strings outputs; /* each "[METHOD:]OUTPUT" */
    double most_kl;     /* 0 for the default limit */
} hx_logits;

/* Fails if a name matches no output, or an output that cannot be logits. */
hx_status hx_check_logits(const hx_logits *logits, const hx_module *module, hx_error *error);
bool hx_is_logits(const hx_logits *logits, const hx_method *method, size_t output);

#endif
