/* Runs context binaries on the emulator in a worker. Each loaded binary has a slot; slots are used in order from 0. */
#ifndef HX_QNN_EMULATOR_H
#define HX_QNN_EMULATOR_H

#include "ir/graph.h"
#include "qnn/context.h"
#include "qnn/process.h"

/* Describes the QNN graph that computes `out` from `in`. False when out of memory. */
bool hx_qnn_signature_of(hx_arena *arena, const char *name, hx_value *const *in, size_t input_count,
                         hx_value *const *out, size_t output_count, hx_qnn_signature *out_signature);

/* Registers op packages in the worker, for running or compiling. DSP packages are skipped: the worker has no DSP. */
hx_status hx_worker_register(hx_worker *worker, hx_op_packages packages, hx_error *error);
hx_status hx_emulator_load(hx_worker *worker, size_t slot, const void *binary, size_t bytes, hx_error *error);
/* Checks that the context in this slot has a graph with this signature. */
hx_status hx_emulator_bind(hx_worker *worker, size_t slot, const hx_qnn_signature *signature, hx_error *error);
/* `observer` may be NULL. `limit_s` limits the worker's processor time. */
hx_status hx_emulator_execute(hx_worker *worker, size_t slot, const hx_qnn_signature *signature, const void *const *in,
                              void *const *out, const hx_op_observer *observer, double limit_s, hx_error *error);

#endif
