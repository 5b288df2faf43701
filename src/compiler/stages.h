/* The stages of a compile, from model files to a module that is ready to be written. Only the drivers use this. */
#ifndef HX_COMPILER_STAGES_H
#define HX_COMPILER_STAGES_H

#include "compiler/models.h"
#include "compiler/part_files.h"
#include "compiler/report/report.h"
#include "compiler/settings.h"

typedef struct hx_compilation {
    hx_compile_settings settings;
    const hx_compile_options *options; /* points into `settings` */
    hx_models models;
    hx_module *module;            /* points into `models` */
    hx_partitioner *partitioners; /* by target. The CPU has one too, which stays zeroed */
    hx_partitioner *partitioner;  /* that of the target which the stages work for */
    hx_choices choices;
    hx_sample_set *tones; /* by method: a full-scale test input, if the method takes a spectrum */
    hx_strings weight_files;
    hx_graph *trained_reference; /* after --qat with labels: what the check compares with, in place of the model */
    json_object *report;
    hx_part_files parts; /* for several chips: the finished parts, which are then the program in place of the module */
    bool is_trial;       /* for a search: the graphs are only measured */
    bool may_raise_to_float;        /* a search may yet pin nodes to fp16 */
    bool is_automatic;              /* --precision auto chose the precision and the pins */
    const hx_tune_findings *tuning; /* what --tune found, or NULL */
} hx_compilation;

/* A trainable program keeps its weights inside, since training saves it again. */
static inline bool hx_wants_debug_file(const hx_compilation *c) { return !c->options->trainable.count; }

/* The stages come in phases, each of which depends on more of the target than the one before. */
typedef enum hx_phase {
    HX_PHASE_SHARED,   /* is the same for every chip */
    HX_PHASE_QUANTIZE, /* depends only on whether the chip has fp16 */
    HX_PHASE_FINISH    /* is for one chip. It ends with the report stored in the module */
} hx_phase;

/* The settings must be parsed, and the models and the report started. */
hx_status hx_run_phase(hx_compilation *c, hx_phase phase, hx_error *error);
/* Runs all the phases for the first target. A trial stops before HX_PHASE_FINISH. */
hx_status hx_run_stages(hx_compilation *c, hx_error *error);
hx_quantize_options hx_quantize_options_of(hx_compilation *c);

#endif
