/* --port: inputs and outputs in the forms that the NPU takes without converting them. */
#ifndef HX_PASSES_PORTS_H
#define HX_PASSES_PORTS_H

#include "import/import.h"
#include "ir/builder.h"

typedef enum hx_port_form { HX_PORT_CHANNELS_LAST, HX_PORT_FP16, HX_PORT_QUANTIZED } hx_port_form;

/* One --port option. */
typedef struct hx_port_option {
    const char *name; /* an input's or output's name or alias, or NULL for every port that can take the form */
    hx_port_form form;
    const char *text; /* the option as it was written */
    bool is_used;
} hx_port_option;

typedef HX_LIST(hx_port_option) hx_port_options;

/* Parses "[NAME=]FORM", and adds it to the list. */
hx_status hx_parse_port(hx_arena *arena, const char *text, hx_port_options *options, hx_error *error);
/* Whether an option asks for `form` on this port, which it must suit. Marks such options as used. */
bool hx_port_wants(const hx_port_options *options, hx_port_form form, const hx_port *port, const hx_type *type);
/* An input as a port, whose flags say whether the method changes it. */
hx_port hx_input_port(const hx_method *method, const hx_value *input);
/* Fails if no port took an option's form. */
hx_status hx_check_ports_used(const hx_port_options *options, hx_error *error);

/* Makes an imported graph's ports channels-last or float16, as the options ask, and converts the saved sample. */
hx_status hx_convert_ports(hx_imported *imported, const hx_port_options *options, hx_error *error);
/* The shape of the model's own input, given the program's. */
hx_shape hx_shape_before_port(const hx_port_options *options, const hx_method *method, const hx_value *input);

/* frames.c, which converts inputs too, shares these two. */
hx_shape hx_with_axis_moved(hx_shape shape, int from, int to);
/* Attributes new nodes to a made-up PyTorch node, which has the port's name. Returns hx_builder_ok(b). */
bool hx_build_for_port(hx_builder *b, const char *name, const char *op);

#endif
