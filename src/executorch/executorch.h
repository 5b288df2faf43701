/* Reading the NPU contexts of an ExecuTorch program, and writing a module as such a program. */
#ifndef HX_EXECUTORCH_EXECUTORCH_H
#define HX_EXECUTORCH_EXECUTORCH_H

#include "base/file.h"
#include "import/pte/delegate.h"
#include "npu/prepare/describe.h"

/* adopt.c */

/* Whether a .pte's QNN delegates are taken over, or refused. The two refusals differ only in their message. */
typedef enum hx_adoption { HX_ADOPT, HX_REFUSE_TO_RECOMPILE, HX_REFUSE_TO_COMPARE } hx_adoption;

/* Adds each delegate's context to the module, as the importer meets it. */
typedef struct hx_adopter {
    hx_delegate_binder binder;
    hx_module *module;
    hx_adoption adoption;
    hx_qnn_describer describer;
} hx_adopter;

/* Do not move or copy the adopter afterwards. */
void hx_adopter_start(hx_adopter *adopter, hx_module *module, hx_adoption adoption, const char *qnn_dir);
void hx_adopter_stop(hx_adopter *adopter);

/* export.c */

/* Fails if methods share state, since ExecuTorch gives each method its own. */
hx_status hx_check_pte_state(const hx_module *module, hx_error *error);
/* Call before partitioning. Copies any state update that is not a tensor of its own, since a .pte swaps the two. */
hx_status hx_separate_updates(hx_graph **graph, hx_error *error);

/* plan.c */

/* Every node of the module must be an NPU partition. */
hx_status hx_write_pte(hx_module *module, bool has_fp16, const char *qnn_dir, hx_output_file *file, hx_error *error);

#endif
