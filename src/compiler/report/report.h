/* Turns what the stages found into the JSON report of `compile` and `inspect`. Only the drivers use this. */
#ifndef HX_COMPILER_REPORT_REPORT_H
#define HX_COMPILER_REPORT_REPORT_H

#include "compiler/report/json.h"
#include "npu/cycles/tune.h"
#include "npu/partition/partitioner.h"
#include "quantize/qat/qat.h"
#include "quantize/quantize.h"
#include "quantize/search.h"
#include "verify/verify.h"

/* summary.c */

/* The options that decide a program's accuracy, as a config. NULL when out of memory. */
json_object *hx_json_options(const hx_compile_options *options);
/* A report with the keys that every compile has. NULL when out of memory. */
json_object *hx_start_compile_report(const hx_compile_options *options);
/* Corrects "precision" for a model that had nothing to quantize, or nothing that the NPU takes. */
void hx_report_precision(const hx_module *module, bool is_delegated, json_object *report);
/* For --precision auto: adds "cross_validation", and the "config" that repeats its choice, which `options` hold. */
void hx_report_search(const hx_search_result *search, const hx_compile_options *options, json_object *report);
/* Adds "quantization". */
void hx_report_quantization(const hx_quantize_findings *found, const hx_compile_options *options, json_object *report);
/* Adds a method's entry to "qat". */
void hx_report_qat(const hx_qat_findings *found, const char *method, json_object *report);
hx_status hx_report_warnings(const hx_warnings *warnings, json_object *report, hx_error *error);
hx_status hx_store_report(hx_module *module, json_object *report, hx_error *error);

/* methods.c */

/* Adds "images", "methods" and "state", from the methods' graphs as they stand. */
hx_status hx_report_methods(const hx_module *module, bool graph_text, json_object *report, hx_error *error);
/* Brings the dtypes of the listed state up to date. */
void hx_report_state_types(const hx_module *module, json_object *report);
/* Corrects the ports of a method that --port has quantized since it was described. */
void hx_report_port_encodings(const hx_method *method, size_t index, json_object *report);
/* Adds to a program's stored report what is read from the program itself, such as the ranges of its inputs. */
hx_status hx_report_program(hx_module *program, bool graph_text, json_object *report, hx_error *error);
/* Adds a model's op counts and unsupported nodes. */
void hx_report_survey(const hx_imported *imported, size_t method, json_object *report);

/* placement.c */

hx_status hx_report_partitions(const hx_partitioner *partitioner, json_object *report, hx_error *error);
/* For a module that was given no SoC. It has NPU partitions only if it came from a .pte with delegates. */
hx_status hx_report_unpartitioned(const hx_module *module, json_object *report, hx_error *error);
void hx_report_prepare_times(const hx_preparer *preparer, json_object *report);

/* parts.c */

/* Sets "socs": the names of the chips that the module is for. */
void hx_report_socs(const hx_module *module, json_object *report);
/* The report of a program for several chips: its first part's, but with the "socs", "warnings" and "missed" of all, and
 * with each part's own report under "parts". NULL when out of memory. */
json_object *hx_join_reports(hx_arena *arena, json_object *const *parts, size_t count);

/* choices.c */

/* Adds "lowering": each choice that came up, with its values, what its rule gave, and what was selected instead. */
void hx_report_choices(hx_arena *arena, const struct hx_choices *choices, json_object *report);
void hx_report_tuning(const hx_tune_findings *found, json_object *report);

/* accuracy.c */

/* Adds each output's SQNR, and lists under "missed" those that are below their floors. `findings` is zero if there was
 * no check. */
void hx_report_accuracy(const hx_verify_options *options, const hx_verify_findings *findings, hx_precision precision,
                        hx_warnings *warnings, json_object *report);

/* op_calls.c */

/* Adds "calls": a .pt2's calls of one op, so that Python can export a body for each. `op` is named as for --define-op.
 *
 * Each call has its "op", and its "arguments" by name. An argument is a list, a string, a bool, an integer or an
 * object. The object is empty for None. For a float it holds "float_bits", since JSON has no infinity. For a dtype it
 * holds "dtype", and for a tensor "dtype", "shape", "complex" and "dynamic_axes". Devices and memory formats are left
 * out. */
hx_status hx_report_op_calls(hx_arena *arena, hx_blob *file, const char *op, json_object *report, hx_error *error);

#endif
