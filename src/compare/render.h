/* Writes a comparison's JSON report as CSV, Graphviz or HTML. Names from the model are escaped in each. */
#ifndef HX_COMPARE_RENDER_H
#define HX_COMPARE_RENDER_H

#include <json-c/json.h>

#include "base/buffer.h"

typedef void hx_render_fn(json_object *report, hx_buffer *out);

hx_render_fn hx_render_csv, hx_render_fix, hx_render_dot, hx_render_html;

#endif
