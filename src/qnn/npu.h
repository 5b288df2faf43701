/* Runs a module's NPU partitions: in this process on a device, and in the worker's emulator on a host. */
#ifndef HX_QNN_NPU_H
#define HX_QNN_NPU_H

#include "hexcast/runtime.h"
#include "ir/module.h"
#include "qnn/op_cost.h"

typedef struct hx_npu hx_npu;

/* Asks QNN which chip this device has, without opening the NPU. */
hx_status hx_npu_read_chip(const char *qnn_dir, hx_soc *out_chip, hx_error *error);

/* Finds QNN's libraries, checks that each context suits this chip and release, loads the contexts, and binds every
 * HX_OPAQUE_NPU node to its graph. The module must outlive the result. `qnn_dir` may be NULL. */
hx_status hx_npu_load(const hx_module *module, const char *qnn_dir, hx_npu **out_npu, hx_error *error);
/* Like hx_npu_load, on the given engine. HX_ENGINE_DEVICE loads QNN into this process, even on an x86 host. */
hx_status hx_npu_load_on(hx_engine engine, const hx_module *module, const char *qnn_dir, hx_npu **out_npu,
                         hx_error *error);
void hx_npu_unload(hx_npu *npu);
hx_engine hx_npu_engine(const hx_npu *npu);

typedef struct hx_npu_facts {
    const char *qairt_version;
    int soc_id, htp_version, vtcm_mb; /* as QNN reports them */
    hx_power_mode power;
    uint64_t shared_bytes, copied_bytes; /* of the inputs and outputs of all runs so far */
} hx_npu_facts;

/* Only for HX_ENGINE_DEVICE, and not during a run. */
hx_npu_facts hx_npu_describe(const hx_npu *npu);

/* Turns on QNN's profiler, which slows later runs, and reports each op to the observer. NULL turns it off. */
void hx_npu_observe_ops(hx_npu *npu, const hx_op_observer *observer);

/* These implement the matching hx_program_ functions of runtime.h. They may be called from any thread. */
hx_status hx_npu_set_power(hx_npu *npu, hx_power_mode mode, hx_error *error);
void *hx_npu_allocate_buffer(hx_npu *npu, size_t bytes); /* NULL when out of memory */
void hx_npu_release_buffer(hx_npu *npu, void *buffer);

/* Shortens the time after which a run on the emulator counts as hung. The compiler's check uses this. */
void hx_npu_shorten_limits(hx_npu *npu);

/* An hx_run_opaque_fn, whose `user` is the hx_npu. Buffers have the types of the node's operands and results. It
 * allocates nothing, and may be called from any thread. */
hx_status hx_npu_run(void *user, const hx_node *node, const void *const *in, void *const *out, hx_error *error);

#endif
