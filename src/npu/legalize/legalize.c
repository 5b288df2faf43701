#include "npu/legalize/legalize.h"

#include "passes/passes.h"

hx_status hx_legalize(hx_graph **graph, const hx_legalize_options *options, hx_guard *out_guards, hx_error *error) {
    HX_TRY(hx_reduce_angles(graph, error));
    HX_TRY(hx_keep_exact_arithmetic(graph, options, error));
    HX_TRY(hx_apply_stable_forms(graph, options, error));
    HX_TRY(hx_apply_forms(graph, options, error));
    HX_TRY(hx_read_around_scatters(graph, error));
    HX_TRY(hx_fit_half(graph, options, error));
    HX_TRY(hx_cancel_layouts(graph, error));
    HX_TRY(hx_fit_dtypes(graph, options->samples, out_guards, error));
    return hx_fit_axes(graph, error);
}
