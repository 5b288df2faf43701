/* A QNN library for tests, which forwards to the real one. Environment variables direct it, and are read at each call:
 *
 *   WRAPPED_QNN        the folder of the real libraries
 *   WRAPPER_LOG        a file that gains a line for each call of interest
 *   WRAPPER_FAULT      fail, crash, kill or hang in finalizing a graph that has the culprits
 *   WRAPPER_CULPRITS   globs over "NAME:TYPE" of a graph's ops, joined by spaces, each of which must match some op
 *   WRAPPER_MISCOMPUTE culprits, the last of which, an op of one operand and no parameters, becomes a negation
 *   WRAPPER_RUN_CRASH  culprits whose graph crashes when it is run; WRAPPER_RUN_HANG and WRAPPER_RUN_SPIN likewise
 *   WRAPPER_BUILD_ID   the release to claim
 *   WRAPPER_NO_PROFILES to refuse profiles, and so to give no simulated cycles
 *   WRAPPER_HTP        to pose as a device, which is an SM8650 but claims this HTP version
 *   WRAPPER_NO_POLLING to refuse a vote that has RPC polling in it, as HTP V68 may; WRAPPER_NO_VOTES to refuse any
 *   WRAPPER_NO_RPCMEM  to have no shared memory to give
 *   WRAPPER_RESTART    the next run finds that the DSP has restarted, and unsets this
 */
#ifndef HX_TESTS_QNN_WRAPPER_H
#define HX_TESTS_QNN_WRAPPER_H

#include "qnn/abi.h"

#define EXPORTED __attribute__((visibility("default")))

/* Sets a function pointer to a function of a real library. */
void find_real(const char *library, const char *name, void *out_function);
void record(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A bit for each of a variable's culprits that matches the op, or for each of them if `op` is NULL. */
unsigned culprits_matching(const char *setting, const qnn_op *op);

extern const qnn_interface *real;
void plant_run_faults(qnn_interface *table);
void pose_as_device(qnn_interface *table);
void play_op_package(qnn_interface *table);

#endif
