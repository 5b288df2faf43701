/* For language bindings: the command's own option parsing, driven by JSON. Part of the compiler library. */
#ifndef HEXCAST_CONFIG_H
#define HEXCAST_CONFIG_H

#include "hexcast/compare.h"
#include "hexcast/generate.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The checked options of one command. */
typedef struct hx_config hx_config;

/* `command` names one of the command line's, such as "compile" or "run", and `operands` are its arguments that are not
 * options. Each of `layers` is a JSON object as in a config file, and the first layer that names an option sets it. A
 * file named by the key "config" is the last layer. It fails if an output would replace an input. `host`, which may be
 * NULL, and `operands` must outlive the config. */
HX_API hx_status hx_config_create(const hx_host *host, const char *command, hx_strings operands, hx_strings layers,
                                  hx_config **out_config, hx_error *error);
HX_API void hx_config_destroy(hx_config *config);

/* Lists the options that are set, with one entry for each value of a list. Returns the name, or NULL past the end. */
HX_API const char *hx_config_option(const hx_config *config, size_t index, const char **out_value);
/* How many classes --classes names, or else the --weights file. It is 0 if neither names any. */
HX_API hx_status hx_config_class_count(const hx_config *config, size_t *out_count, hx_error *error);
HX_API hx_power_mode hx_config_power(const hx_config *config);
HX_API const hx_train_options *hx_config_train_options(const hx_config *config);
HX_API const hx_generate_options *hx_config_generate_options(const hx_config *config);

/* These run hx_compile and hx_compare. `custom_ops`, which may hold callbacks, takes the place of the options "plugin"
 * and "op-package". `metric` may be NULL. */
HX_API hx_status hx_config_compile(const hx_config *config, const hx_custom_ops *custom_ops, hx_report **out_report,
                                   hx_error *error);
HX_API hx_status hx_config_compare(const hx_config *config, const hx_custom_ops *custom_ops, hx_metric_fn *metric,
                                   hx_report **out_report, hx_error *error);

/* Finds a default for `qnn_dir`: the onnxruntime-qnn wheel, in `package_folders` or else in the usual places of Python
 * environments. Returns false if there is none, or if QNN_SDK_ROOT is set, since that variable takes precedence. */
HX_API bool hx_find_qnn_wheel(hx_strings package_folders, char *out_folder, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
