#include "npu/legalize/legalize.h"

#include "passes/passes.h"

static hx_status run_steps(hx_graph **graph, const hx_legalize_options *options, hx_arena *scratch,
                           hx_guard *out_guards, hx_error *error) {
    HX_TRY(hx_reduce_angles(graph, scratch, error));
    HX_TRY(hx_keep_exact_arithmetic(graph, options, scratch, error));
    HX_TRY(hx_apply_stable_forms(graph, options, error));
    HX_TRY(hx_attend_beside_caches(graph, options, error));
    HX_TRY(hx_apply_forms(graph, options, error));
    HX_TRY(hx_read_around_scatters(graph, error));
    HX_TRY(hx_fit_half(graph, options, scratch, error));
    HX_TRY(hx_cancel_layouts(graph, error));
    HX_TRY(hx_fit_dtypes(graph, options->samples, scratch, out_guards, error));
    return hx_fit_axes(graph, error);
}

hx_status hx_legalize(hx_graph **graph, const hx_legalize_options *options, hx_guard *out_guards, hx_error *error) {
    hx_arena scratch = {.host = hx_graph_host(*graph)};
    hx_status status = run_steps(graph, options, &scratch, out_guards, error);
    hx_arena_free(&scratch);
    return status;
}
