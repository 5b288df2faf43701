/* Chooses a precision and pins, for --precision auto and for the fix that `compare` offers. Earlier stages depend on
 * the precision, so each one that is tried gets a trial compile of its own. */
#ifndef HX_COMPILER_PRECISION_CHOICE_H
#define HX_COMPILER_PRECISION_CHOICE_H

#include "compiler/compilation.h"
#include "quantize/search.h"

typedef struct hx_precision_request {
    hx_compile_options options; /* its precision and pins are those to start from */
    const hx_recipe *recipe;    /* optional: see hx_start_trial */
    hx_search_goal goal;
    bool has_blanket_pin; /* the first pin is "*=PRECISION", for the precision to start from */
    bool is_later;        /* set by hx_choose_precision, for the searches after the first */
} hx_precision_request;

typedef struct hx_precision_choice {
    bool was_quantized; /* the model came quantized, so there was no search */
    bool has_npu, lacks_float;
    hx_precision precision;
    hx_search_result first;  /* of the search from the precision that was asked for */
    hx_search_result chosen; /* of the search from `precision` */
    /* The lowest precision that is enough throughout. It is set only for a fix to an error that is spread. */
    hx_precision uniform;
} hx_precision_choice;

/* Searches from the request's precision, and from any higher one that may be cheaper than the mix that this gives. The
 * result is in `arena`. */
hx_status hx_choose_precision(hx_arena *arena, const hx_precision_request *request, hx_precision_choice *out,
                              hx_error *error);
/* The request's pins for a program of this precision. A blanket pin would overrule any precision but its own. */
hx_strings hx_pins_for(const hx_precision_request *request, hx_precision precision);
/* The texts of `first`, and then those of `second`. */
hx_status hx_join_strings(hx_arena *arena, hx_strings first, hx_strings second, hx_strings *out, hx_error *error);

#endif
