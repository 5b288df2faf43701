/* Runs a method that was compiled with --pad on inputs that are shorter than its own. */
#ifndef HEXCAST_PADDING_H
#define HEXCAST_PADDING_H

#include "hexcast/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which axes of a method's tensors have the sequence's length. Bit N of a mask stands for axis N. Owned by the program:
 * later releases may add members. */
typedef struct hx_padding {
    int64_t length;              /* that the method was compiled for */
    size_t family;               /* equal for methods that differ only in that length */
    const uint32_t *input_axes;  /* a mask for each input: one axis if it is padded, and else none */
    const uint32_t *output_axes; /* a mask for each output, of the axes that are cut back */
    const double *values;        /* what each input is padded with */
} hx_padding;

/* NULL if the method takes no padding. */
HX_API const hx_padding *hx_program_padding(const hx_program *program, size_t method);

/* Finds the shortest method of `method`'s family that has room for `length`. */
HX_API hx_status hx_program_method_for_length(const hx_program *program, size_t method, int64_t length,
                                              size_t *out_method, hx_error *error);

/* Like hx_session_run, but each buffer holds a dense tensor that has `length` along the axes in its mask. */
HX_API hx_status hx_session_run_padded(hx_session *session, size_t method, int64_t length, const hx_input *inputs,
                                       size_t input_count, hx_output *outputs, size_t output_count, hx_error *error);

#ifdef __cplusplus
}
#endif
#endif
