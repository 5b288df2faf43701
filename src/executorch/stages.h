/* What a compile does besides, when it reads or writes an ExecuTorch program. */
#ifndef HX_EXECUTORCH_STAGES_H
#define HX_EXECUTORCH_STAGES_H

#include "base/file.h"
#include "compilation/compilation.h"
#include "import/pte/delegate.h"
#include "npu/prepare/describe.h"

/* adopt.c */

/* Makes the contexts of a .pte's QnnBackend delegates the module's own. */
typedef struct hx_adopter {
    hx_delegate_binder binder;
    hx_compilation *c;
    bool survey;
    hx_qnn_describer describer;
} hx_adopter;

/* It may not move. */
void hx_adopter_start(hx_adopter *adopter, hx_compilation *c, bool survey);
void hx_adopter_stop(hx_adopter *adopter);

static inline bool hx_has_adopted_contexts(const hx_compilation *c) { return !c->target && c->module.contexts.count; }
/* Puts their SoC, and the nodes outside them, in the report. */
void hx_report_adopted_contexts(hx_compilation *c);

/* export.c */

/* Refuses options that a .pte cannot honour, and requires the NPU. */
hx_status hx_settle_pte_options(hx_compile_options *options, hx_error *error);
/* After import. */
hx_status hx_check_pte_state(hx_compilation *c, hx_error *error);
/* Before placement: makes each state's update a result of its own. */
hx_status hx_stage_separate_updates(hx_compilation *c, hx_error *error);

/* plan.c */

hx_status hx_stage_write_pte(hx_compilation *c, hx_output_file *file, hx_error *error);

#endif
