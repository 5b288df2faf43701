/* Reading the NPU contexts of an ExecuTorch program, and writing a module as such a program. */
#ifndef HX_EXECUTORCH_EXECUTORCH_H
#define HX_EXECUTORCH_EXECUTORCH_H

#include "base/file.h"
#include "import/pte/delegate.h"
#include "npu/prepare/describe.h"

/* adopt.c */

/* What becomes of a .pte's QnnBackend delegates. Each refusal has its own message. */
typedef enum hx_adoption { HX_ADOPT, HX_REFUSE_TO_RECOMPILE, HX_REFUSE_TO_COMPARE } hx_adoption;

/* Makes the delegates' contexts the module's own, as the importer meets them. */
typedef struct hx_adopter {
    hx_delegate_binder binder;
    hx_module *module;
    hx_adoption adoption;
    hx_qnn_describer describer;
} hx_adopter;

/* The adopter may not move. */
void hx_adopter_start(hx_adopter *adopter, hx_module *module, hx_adoption adoption, const char *qnn_dir);
void hx_adopter_stop(hx_adopter *adopter);

/* export.c */

/* Fails if methods share state, since ExecuTorch gives each method its own. */
hx_status hx_check_pte_state(const hx_module *module, hx_error *error);
/* Before partitioning: makes each update of state a result that no other state shares. */
hx_status hx_separate_updates(hx_graph **graph, hx_error *error);

/* plan.c */

/* Every node of the module must be an NPU partition. */
hx_status hx_write_pte(hx_module *module, bool has_fp16, const char *qnn_dir, hx_output_file *file, hx_error *error);

#endif
