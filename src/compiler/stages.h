/* The stages that the compile driver has to itself. */
#ifndef HX_COMPILER_STAGES_H
#define HX_COMPILER_STAGES_H

#include "compilation/compilation.h"
#include "hexcast/runtime.h"
#include "hxp/program_file.h"

/* The key of the note under which a program keeps its compile report. */
#define HX_REPORT_NOTE "report"

/* Imports the models, once for each set of shapes, as the module's methods. In a survey, unsupported nodes are no
 * failure, and leave their method without a graph. */
hx_status hx_stage_import(hx_compilation *c, bool survey, hx_error *error);
/* What a method records of its source: the .pt2's hash, mixed with that of any weights that replace its own. */
hx_status hx_source_hash(hx_compilation *c, uint64_t model_hash, uint64_t *out_hash, hx_error *error);
/* Opens each method's data for calibrating and checking. */
hx_status hx_stage_open_data(hx_compilation *c, hx_error *error);
/* Has each method's samples start from the state that the others leave. */
hx_status hx_stage_link_methods(hx_compilation *c, hx_error *error);
/* Gives the method at `index` its loss and gradients. */
hx_status hx_stage_differentiate(hx_compilation *c, size_t index, hx_error *error);
/* For an SoC: rewrites the simplified graphs into forms that HTP takes. */
hx_status hx_stage_legalize(hx_compilation *c, hx_error *error);
/* Adds "methods" and "state" to the report, from the methods' graphs as they stand. */
hx_status hx_report_methods(const hx_module *module, bool graph_text, json_object *report, hx_error *error);

/* Checks the program against the imported graphs, unless the options say not to, and repairs what the NPU gets wrong.
 * Outputs that miss their floors are listed in the report's "missed". */
hx_status hx_stage_verify(hx_compilation *c, hx_error *error);

/* `host` receives the copy that everything then refers to. Free the compilation after a failure too. */
hx_status hx_compilation_start(hx_compilation *c, const hx_compile_options *options, hx_host *host, hx_error *error);
void hx_compilation_free(hx_compilation *c);

#endif
