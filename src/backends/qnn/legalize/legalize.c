#include "backends/qnn/legalize/legalize.h"

#include "passes/passes.h"

hx_status hx_legalize(hx_graph **graph, const hx_legalize_options *options, hx_overflow *out_overflow,
                      hx_error *error) {
    hx_overflow ignored;
    HX_TRY(hx_reduce_angles(graph, error));
    HX_TRY(hx_apply_forms(graph, options, error));
    HX_TRY(hx_read_around_scatters(graph, error));
    HX_TRY(hx_fit_half(graph, options, out_overflow ? out_overflow : &ignored, error));
    HX_TRY(hx_cancel_layouts(graph, error));
    HX_TRY(hx_fit_dtypes(graph, options->samples, error));
    return hx_fit_axes(graph, error);
}
