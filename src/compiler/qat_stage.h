/* Quantizing with --qat: holds some of the training data out, and has each method trained. */
#ifndef HX_COMPILER_QAT_STAGE_H
#define HX_COMPILER_QAT_STAGE_H

#include "compiler/models.h"
#include "compiler/report/report.h"
#include "compiler/settings.h"

typedef struct hx_qat_stage {
    hx_models *models;
    const hx_compile_settings *settings;
    json_object *report;  /* gets "qat" */
    hx_graph **reference; /* gets the trained model in float if labels have changed it, and else NULL */
    bool is_automatic;    /* --precision auto chose the precisions, and may have left nothing to train */
} hx_qat_stage;

/* hx_quantize, with training. */
hx_status hx_quantize_with_training(const hx_qat_stage *stage, hx_quantize_options options, hx_quantize_findings *out,
                                    hx_error *error);

#endif
