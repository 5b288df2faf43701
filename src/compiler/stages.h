/* The stages of a compile, from model files to a module that is ready to be written. Only the driver uses this. */
#ifndef HX_COMPILER_STAGES_H
#define HX_COMPILER_STAGES_H

#include "compiler/models.h"
#include "compiler/report/report.h"
#include "compiler/settings.h"

typedef struct hx_compilation {
    hx_settings settings;
    const hx_compile_options *options; /* points into `settings` */
    hx_models models;
    hx_module *module; /* points into `models` */
    hx_partitioner partitioner;
    hx_choices choices;
    hx_sample_set *tones; /* by method: a full-scale test input, if the method takes a spectrum */
    hx_strings weight_files;
    json_object *report;
    bool is_trial;                  /* for --tune: the graphs are only measured */
    const hx_tune_findings *tuning; /* what --tune found, or NULL */
} hx_compilation;

/* The settings must be parsed, and the models and the report started. A trial stops before partitioning. */
hx_status hx_run_stages(hx_compilation *c, hx_error *error);

#endif
