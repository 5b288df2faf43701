#include "hxp/image_recipe.h"
#include "runtime/program.h"

hx_status hx_program_image_options(const hx_program *program, const hx_tensor_info *input, hx_image_options *out,
                                   hx_error *error) {
    if (!program || !input || !out) return hx_fail(error, HX_BAD_ARGUMENT, "the program, the input or `out` is NULL");
    if (out->size < sizeof *out)
        return hx_fail(error, HX_BAD_ARGUMENT, "a struct's `size` is %zu: set it to the struct's sizeof", out->size);
    return hx_image_recipe(&program->module, NULL, hx_real_port_dtype(input), out, error);
}
