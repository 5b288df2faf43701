#include "cli/options.h"

#include <limits.h>

#define AT(member) offsetof(cli_settings, member)
#define EVERYWHERE UINT_MAX

enum {
    RUNNING = CLI_RUN | CLI_BENCH,
    USES_DEVICE = CLI_DOCTOR | RUNNING,
    READS_IMAGES = CLI_COMPILE | CLI_COMPARE | RUNNING,
    TARGETS_SOC = CLI_COMPILE | CLI_DOCTOR
};

static const cli_choice precisions[] = {{"fp32", HX_PRECISION_FP32},
                                        {"fp16", HX_PRECISION_FP16},
                                        {"w8a8", HX_PRECISION_W8A8},
                                        {"w8a16", HX_PRECISION_W8A16},
                                        {"w4a16", HX_PRECISION_W4A16},
                                        {"auto", HX_PRECISION_AUTO},
                                        {0}};
static const cli_choice on_off_auto[] = {{"on", 1}, {"off", -1}, {"auto", 0}, {0}};
static const cli_choice references[] = {
    {"original", HX_REFERENCE_ORIGINAL}, {"transformed", HX_REFERENCE_TRANSFORMED}, {0}};
static const cli_choice whole_channel[] = {{"channel", -1}, {0}};

// clang-format off
const cli_option cli_options[] = {
    {"input", "DATA", RUNNING, CLI_TEXT, AT(input),
     "a .safetensors, .npz or .npy file, an image, or a folder of them", CLI_READS_DATA},
    {"output", "FILE", CLI_COMPILE | CLI_RUN, CLI_TEXT, AT(output),
     "the file to write", CLI_WRITES_FILE, .letter = 'o'},
    {"method", "NAME", RUNNING, CLI_TEXT, AT(method),
     "the method to call (default: the one that the data's shapes fit)", CLI_NOT_FORWARDED},
    {"state-in", "FILE", RUNNING, CLI_TEXT, AT(state_in),
     "start each sequence from this state, not from the saved one", CLI_READS_FILE},
    {"state-out", "FILE", CLI_RUN, CLI_TEXT, AT(state_out),
     "write the state after the last call", CLI_WRITES_FILE},
    {"updated-inputs", NULL, CLI_RUN, CLI_SWITCH, AT(updated_inputs),
     "also write the inputs that the model changes, under their own names"},
    {"check-data", NULL, RUNNING, CLI_SWITCH, AT(check_data),
     "checksum the program's weights and NPU contexts as it loads"},
    {"runs", "N", CLI_BENCH, CLI_COUNT, AT(runs),
     "how many calls to time (default: as many as fit in a second)"},

    {"soc", "NAME", TARGETS_SOC, CLI_TEXT, AT(compile.soc),
     "the chip, such as SM8650, or auto to ask --device; none: the CPU"},
    {"precision", "P", CLI_COMPILE, CLI_CHOICE, AT(compile.precision),
     "fp32 (the CPU's default), fp16 (an SoC's), w8a8, w8a16, w4a16 or auto", .choices = precisions},
    {"calib", "[METHOD=]DATA", CLI_COMPILE, CLI_LIST, AT(compile.calibration_paths),
     "real inputs, on which a quantized precision measures its ranges", CLI_READS_DATA},
    {"input", "[METHOD=]DATA", CLI_COMPILE, CLI_LIST, AT(compile.input_paths),
     "inputs on which to check the program against the reference", CLI_READS_DATA},
    {"min-sqnr", "[OUTPUT=]DB", CLI_COMPILE, CLI_LIST, AT(compile.min_sqnr),
     "exit with 3 if an output scores less; the target of --precision auto"},
    {"no-verify", NULL, CLI_COMPILE, CLI_SWITCH, AT(compile.no_verify),
     "do not check the program against the reference"},
    {"shape", "[METHOD:]INPUT=1x3x8", CLI_COMPILE | CLI_INSPECT, CLI_LIST, AT(compile.shapes),
     "fix a dynamic input's shape; each METHOD named becomes a method"},
    {"graph", NULL, CLI_INSPECT, CLI_SWITCH, AT(graph_text),
     "print each method's IR"},

    {"skip-op", "OP", CLI_COMPILE, CLI_LIST, AT(compile.skip_ops),
     "keep a PyTorch op on the CPU"},
    {"skip-node", "NAME", CLI_COMPILE, CLI_LIST, AT(compile.skip_nodes),
     "keep a node of the exported graph on the CPU"},
    {"require-npu", NULL, CLI_COMPILE, CLI_SWITCH, AT(compile.require_npu),
     "fail rather than leave any node on the CPU"},
    {"cpu-twin", NULL, CLI_COMPILE, CLI_SWITCH, AT(compile.cpu_twin),
     "also store what the CPU needs to run everything, where the NPU will not load"},
    {"soc-id", "N", CLI_COMPILE, CLI_COUNT, AT(compile.soc_id),
     "QNN's number for a chip that hexcast does not list"},
    {"htp-version", "N", CLI_COMPILE, CLI_COUNT, AT(compile.htp_version),
     "the chip's HTP version, such as 75"},
    {"vtcm-mb", "N", CLI_COMPILE, CLI_COUNT, AT(compile.vtcm_mb),
     "how much of the chip's VTCM to use"},
    {"weight-sharing", "on|off|auto", CLI_COMPILE, CLI_CHOICE, AT(compile.weight_sharing),
     "store NPU weights once for all methods", .choices = on_off_auto},
    {"prepare-timeout", "SECONDS", CLI_COMPILE, CLI_POSITIVE, AT(compile.prepare_timeout_s),
     "the time allowed for each attempt by Qualcomm's compiler"},
    {"cache-dir", "DIR", CLI_COMPILE, CLI_TEXT, AT(compile.cache_dir),
     "where prepared graphs are kept (default: ~/.cache/hexcast)"},
    {"no-cache", NULL, CLI_COMPILE, CLI_SWITCH, AT(compile.no_cache),
     "neither reuse nor keep prepared graphs"},

    {"range-method", "NAME", CLI_COMPILE, CLI_NAME, AT(compile.range_method),
     "how activation ranges are chosen: minmax, percentile or mse"},
    {"weight-block", "N|channel", CLI_COMPILE, CLI_COUNT, AT(compile.weight_block),
     "how many 4-bit weights share a scale", .choices = whole_channel},
    {"pin", "PATTERN=P", CLI_COMPILE, CLI_LIST, AT(compile.pins),
     "set the precision of the modules or nodes that match"},
    {"holdout", "N", CLI_COMPILE, CLI_COUNT, AT(compile.holdout),
     "keep this many calls of --calib out of calibration, and verify on them"},
    {"save-config", "FILE", CLI_COMPILE, CLI_TEXT, AT(save_config),
     "where --precision auto writes its choice (default: PROGRAM.config.json)", CLI_WRITES_FILE},

    {"input", "[METHOD=]DATA", CLI_COMPARE, CLI_LIST, AT(compare.input_paths),
     "the samples to compare on (default: the one saved in the .pt2)", CLI_READS_DATA},
    {"method", "NAME", CLI_COMPARE, CLI_TEXT, AT(compare.method),
     "the method to compare (default: each that came from this model)"},
    {"reference", "GRAPH", CLI_COMPARE, CLI_CHOICE, AT(compare.reference),
     "original (the model in fp32), or transformed (the program's own graph)", .choices = references},
    {"min-sqnr", "[OUTPUT=]DB", CLI_COMPARE, CLI_LIST, AT(compare.min_sqnr),
     "exit with 3 if an output scores less (default: 20)"},
    {"min-node-sqnr", "DB", CLI_COMPARE, CLI_POSITIVE, AT(compare.min_node_sqnr),
     "a node fails if its accumulated error scores less (default: 10)"},
    {"min-local-sqnr", "DB", CLI_COMPARE, CLI_POSITIVE, AT(compare.min_local_sqnr),
     "or if its own error does (default: 15 for 8 bits, else 30)"},
    {"tap-mb", "N", CLI_COMPARE, CLI_COUNT, AT(compare.tap_mb),
     "how many MB of tensors to tap in one run (default: 256)"},
    {"csv", "FILE", CLI_COMPARE, CLI_TEXT, AT(compare.csv_path),
     "write a row for each node", CLI_WRITES_FILE},
    {"html", "FILE", CLI_COMPARE, CLI_TEXT, AT(compare.html_path),
     "write one page with charts, modules and the table", CLI_WRITES_FILE},
    {"dot", "FILE", CLI_COMPARE, CLI_TEXT, AT(compare.dot_path),
     "write the graph for Graphviz, coloured by result", CLI_WRITES_FILE},
    {"dump", "FILE", CLI_COMPARE, CLI_TEXT, AT(compare.dump_path),
     "write both sides of every tensor as safetensors", CLI_WRITES_FILE},

    {"resize", "N", READS_IMAGES, CLI_COUNT, AT(images.resize),
     "scale an image's shorter side to this (default: just cover the input)", CLI_HOST_ONLY},
    {"crop", "N", READS_IMAGES, CLI_COUNT, AT(images.crop),
     "the centre crop of an image, which is the input's own size", CLI_HOST_ONLY},
    {"mean", "R,G,B", READS_IMAGES, CLI_CHANNELS, AT(mean),
     "subtract this from an image's values, which lie in 0..1", CLI_HOST_ONLY},
    {"std", "R,G,B", READS_IMAGES, CLI_CHANNELS, AT(std),
     "and then divide them by this", CLI_HOST_ONLY},

    {"device", "D", USES_DEVICE | CLI_COMPILE, CLI_TEXT, AT(device.address),
     "a phone or a board: adb[:SERIAL] or ssh:[USER@]HOST[:PORT]", CLI_HOST_ONLY},
    {"adb-server", "HOST[:PORT]", USES_DEVICE | CLI_COMPILE, CLI_TEXT, AT(device.adb_server),
     "the adb server that has the device", CLI_HOST_ONLY | CLI_NEEDS_DEVICE},
    {"device-dir", "DIR", USES_DEVICE | CLI_COMPILE, CLI_TEXT, AT(device.folder),
     "hexcast's folder on the device", CLI_HOST_ONLY | CLI_NEEDS_DEVICE},
    {"runner", "FILE", USES_DEVICE, CLI_TEXT, AT(device.runner),
     "hexcast-run, built for the device", CLI_HOST_ONLY | CLI_NEEDS_DEVICE},
    {"debug", NULL, USES_DEVICE, CLI_SWITCH, AT(device.debug),
     "turn on the DSP's log, and show it if the run fails", CLI_HOST_ONLY | CLI_NEEDS_DEVICE},

    {"threads", "N", CLI_COMPILE | CLI_COMPARE | RUNNING, CLI_COUNT, AT(threads),
     "CPU threads (default: one for each core)"},
    {"qnn", "DIR", TARGETS_SOC | CLI_COMPARE | RUNNING, CLI_TEXT, AT(qnn_dir),
     "a folder of QNN libraries, or a QAIRT SDK root", CLI_NOT_FORWARDED},
    {"config", "FILE", EVERYWHERE, CLI_TEXT, AT(config),
     "read options from a JSON file, by these names; flags win", CLI_NOT_FORWARDED},
    {"json", NULL, EVERYWHERE, CLI_SWITCH, AT(json),
     "print the result, or the error, as one JSON object"},
    {"verbose", NULL, EVERYWHERE, CLI_SWITCH, AT(verbose),
     "log each step to standard error", .letter = 'v'},
    {"help", NULL, EVERYWHERE, CLI_SWITCH, AT(help),
     "show this help", .letter = 'h'},
    {0},
};
// clang-format on

bool cli_option_applies(const cli_context *cli, const cli_option *option) {
    return option->commands & cli->command->id && !(cli->program->is_runner && option->flags & CLI_HOST_ONLY);
}
