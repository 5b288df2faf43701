/* A QNN library for tests, which forwards to the real one. Environment variables direct it, and are read at each call:
 *
 *   WRAPPED_QNN        the folder of the real libraries
 *   WRAPPER_LOG        a file that gains a line for each call of interest
 *   WRAPPER_FAULT      fail, crash, kill or hang in finalizing a graph that has the culprits; or miscompute,
 *                      which makes each culprit, an op of one operand and no parameters, a cosine; or
 *                      unrunnable, which makes it a negation, and crashes a run whose first result is negative
 *   WRAPPER_CULPRITS   globs over "NAME:TYPE" of a graph's ops, joined by spaces, each of which must match some op
 *   WRAPPER_BUILD_ID   the release to claim
 *   WRAPPER_HTP        to pose as a device, which is an SM8650 but claims this HTP version
 *   WRAPPER_RESTART    the next run finds that the DSP has restarted, and unsets this
 */
#ifndef HX_TESTS_QNN_WRAPPER_H
#define HX_TESTS_QNN_WRAPPER_H

#include "backends/qnn/abi.h"

#define EXPORTED __attribute__((visibility("default")))

/* Sets a function pointer to a function of a real library. */
void find_real(const char *library, const char *name, void *out_function);
void record(const char *format, ...) __attribute__((format(printf, 1, 2)));

extern const qnn_interface *real;
void pose_as_device(qnn_interface *table);
void play_op_package(qnn_interface *table);

#endif
