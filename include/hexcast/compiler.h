/* Compiles exported PyTorch models to programs. Option structs follow the rules in runtime.h. */
#ifndef HEXCAST_COMPILER_H
#define HEXCAST_COMPILER_H

#include "hexcast/image.h"
#include "hexcast/train.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hx_precision {
    HX_PRECISION_DEFAULT = 0, /* fp32 for the CPU, fp16 for an SoC */
    HX_PRECISION_FP32 = 1,
    HX_PRECISION_FP16 = 2,
    HX_PRECISION_W8A8 = 3,
    HX_PRECISION_W8A16 = 4,
    HX_PRECISION_W4A16 = 5,
    HX_PRECISION_AUTO = 6,
    HX_PRECISION_W16A16 = 7
} hx_precision;

/* How the range of an 8-bit activation is chosen from the calibration data. */
typedef enum hx_range_method {
    HX_RANGE_MSE = 0, /* for the least squared error */
    HX_RANGE_MINMAX = 1,
    HX_RANGE_PERCENTILE = 2
} hx_range_method;

/* Whether methods share one copy of their NPU weights. The emulator cannot run a program that shares them. */
typedef enum hx_weight_sharing {
    HX_SHARING_AUTO = 0, /* share if the SoC supports it and it saves enough space */
    HX_SHARING_ALWAYS = 1,
    HX_SHARING_NEVER = 2
} hx_weight_sharing;

/* What is known of one call's worth of data. Owned by the library, which zeroes it: later releases may add members. */
typedef struct hx_sample_info {
    bool starts_sequence; /* state is reset before this call */
    int64_t rows;         /* how many rows of the batch are real data and not padding; 0 means all */
} hx_sample_info;

/* A method's inputs for a number of calls, readable in any order and any number of times. */
typedef struct hx_samples {
    size_t size;
    void *user;
    size_t count;
    /* Fills one buffer for each of the method's inputs. */
    hx_status (*read)(void *user, size_t index, void *const *inputs, hx_sample_info *out_info, hx_error *error);
} hx_samples;

/* Reads a JPEG, PNG, WebP or BMP file, and prepares it for an input of the program. It applies the program's image
 * options, overridden by any that `options` sets. `data` takes one image, so for an input of four axes `bytes` is the
 * input's size divided by its first axis. */
HX_API hx_status hx_image_load(const hx_program *program, const hx_tensor_info *input, const char *path,
                               const hx_image_options *options, void *data, size_t bytes, hx_error *error);

typedef struct hx_model {
    size_t size;
    const char *path;   /* a .pt2, an .onnx or an ExecuTorch .pte */
    const char *method; /* NULL: "forward" for a lone model, the file's stem for several, or every method of a .pte */
    /* Samples in memory, as an alternative to calibration_paths and input_paths in hx_compile_options. */
    const hx_samples *calibration, *inputs;
    /* The alternative to qat_paths. With a loss, `read` fills one more buffer, with the target. */
    const hx_samples *training;
} hx_model;

typedef struct hx_compile_options {
    size_t size;
    const hx_host *host;
    const hx_model *const *models;
    size_t model_count;
    hx_strings shapes;       /* each "[METHOD:]INPUT=1x3x224x224", for dynamic exports */
    const char *output_path; /* one that ends in .pte is written for ExecuTorch */
    int threads;

    const char *soc;                  /* NULL, with no soc_id either: compile for the CPU */
    int soc_id, htp_version, vtcm_mb; /* each overrides the value for `soc`, or describes an unlisted chip */
    const char *qnn_dir;              /* a folder of QNN libraries, or a QAIRT SDK root */
    hx_strings skip_ops, skip_nodes;  /* PyTorch ops and nodes to keep on the CPU */
    bool require_npu;                 /* fail rather than leave a node on the CPU */
    bool cpu_twin;                    /* also store a CPU version, to fall back on if the NPU cannot be used */
    hx_weight_sharing weight_sharing;
    double prepare_timeout_s; /* for each attempt by Qualcomm's compiler */
    const char *cache_dir;    /* caches graphs that QNN has compiled; NULL: the user's cache folder */
    bool no_cache;

    hx_precision precision;
    hx_strings calibration_paths;   /* each "[METHOD=]DATA" */
    const hx_image_options *images; /* how to preprocess images; stored in the program */
    hx_range_method range_method;
    int weight_block; /* 4-bit weights per scale; -1: one scale for each channel */
    hx_strings pins;  /* each "PATTERN=PRECISION", matched against module paths and node names */

    hx_strings input_paths; /* each "[METHOD=]DATA" to verify on; none: the sample saved in the .pt2 */
    hx_strings min_sqnr;    /* each "[OUTPUT=]DB" */
    bool no_verify;
    /* how many calibration calls to set aside for verification; 0: none, or a quarter with HX_PRECISION_AUTO */
    int holdout;

    const char *weights_path; /* a tensor file whose contents replace the model's weights of the same names */
    hx_strings trainable;     /* patterns for parameter names; with any, the methods are `forward` and `train` */
    hx_loss loss;

    hx_strings op_bodies; /* each "NAMESPACE::OP=BODY.pt2": an exported graph that computes a custom op */
    const hx_custom_ops *custom_ops;
    hx_strings qnn_ops; /* each "NAMESPACE::OP=PACKAGE::TYPE": the op of a QNN op package that runs a custom op */

    /* Each "[METHOD:]INPUT=OUTPUT": the output becomes that input of the next call. The pair is replaced by state
     * called INPUT, which starts as zeros. */
    hx_strings states;

    /* Each "[NODE=]N": the most items that a mask or NMS may select. The default is the most that it possibly could. */
    hx_strings capacities;
    hx_strings frame_inputs; /* image inputs that are to take uint8 NHWC frames, normalized as `images` says */

    double emulator_budget_s; /* roughly how long the check may emulate each method; 0: 90 */
    bool no_estimate;         /* do not simulate cycles, where that takes a second run of Qualcomm's compiler */
    hx_strings lowering;      /* each "NAME=VALUE": makes a lowering choice, in place of its default rule */

    hx_strings logits; /* each "[METHOD:]OUTPUT": judge it by KL divergence and top-1 agreement, not by SQNR */
    double max_kl;     /* the most that passes, in nats for each token; 0: 0.01, or 0.5 if quantized */
    int partition_mb;  /* the most weights in one NPU graph; 0: 384 */
    /* How many lengths of a KV cache the NPU has graphs for, each a quarter of the one before; 0: down to 256. */
    int attention_lengths;
    double tune_s;    /* how long to search for this model's fastest lowering choices; 0: not at all */
    hx_strings ports; /* each "[NAME=]FORM", where the form is channels-last, fp16 or quantized */
    hx_strings pads;  /* each "INPUT[:AXIS]=VALUE": a shorter input is padded with that value; see padding.h */

    hx_strings attachments; /* each "NAME=FILE": a file to store in the program, for hx_program_attachment */
    hx_strings socs;        /* more chips, after `soc`: the program gets a part for each */
    /* Names a classifier's classes: a file with a name on each line, or a folder of class folders. The program keeps
     * them as the attachment "classes.txt". NULL: the names in the file at weights_path, if it has any. */
    const char *classes_path;

    const char *encodings_path; /* AIMET's encodings file for a float ONNX model */

    /* Train through the quantizer: on the data's `target` if there is a `loss`, else to match the float model. */
    hx_strings qat_paths; /* each "[METHOD=]DATA"; none: the calibration data. Giving any implies `qat` */
    int qat_steps;        /* 0: chosen from the sizes of the model and the data. Giving it implies `qat` */
    bool qat;
} hx_compile_options;

/* What a compile, an inspection or a comparison found. */
typedef struct hx_report hx_report;

/* Compiles and writes the program. On failure nothing is written. It returns HX_OK even if an output misses its SQNR
 * threshold: check hx_report_missed_threshold. `out_report` may be NULL. */
HX_API hx_status hx_compile(const hx_compile_options *options, hx_report **out_report, hx_error *error);

/* Writes the part of a program that the chip `soc` would run, as a program of its own. If the program's debug file is
 * beside it, the new program gets one too. `host` may be NULL. */
HX_API hx_status hx_extract(const hx_host *host, const char *path, const char *soc, const char *output_path,
                            hx_error *error);

typedef struct hx_inspect_options {
    size_t size;
    const hx_host *host;
    bool graph_text; /* add each method's IR in text form */
    /* These four mean the same as in hx_compile_options. */
    const char *qnn_dir;
    hx_strings shapes, op_bodies;
    const hx_custom_ops *custom_ops;
    const char *calls_of; /* an op, as "my_ops::mul3": report only a .pt2's calls of it, with their arguments */
    const char *soc;      /* of a program for several chips, describe only this one's part */
} hx_inspect_options;

/* Describes a .pt2, an .onnx, a .pte or a program. Needs no QNN library, except to see into the delegates of a .pte. */
HX_API hx_status hx_inspect(const char *path, const hx_inspect_options *options, hx_report **out_report,
                            hx_error *error);

/* One JSON object, as the command's --json prints it. Owned by the report. */
HX_API const char *hx_report_json(const hx_report *report);
HX_API bool hx_report_missed_threshold(const hx_report *report);
HX_API void hx_report_destroy(hx_report *report);

#ifdef __cplusplus
}
#endif
#endif
