/* The `bench` command. It times calls of one method, and restores the state before each, outside the timing. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/number.h"
#include "formats/json.h"
#include "options/table.h"
#include "reference/random.h"
#include "runtime/program.h"
#include "tools/cli/chip.h"
#include "tools/cli/profile.h"

enum { WARM_UP_MS = 100, MEASURE_MS = 1000, MIN_RUNS = 10, MAX_RUNS = 100000 };

typedef struct timing {
    size_t runs;
    double min_ms, median_ms, p99_ms, peak_rss_mb;
} timing;

/* Invents an input when the user gives none. Floats are random in 0..1. Booleans are true, as in a mask that hides
 * nothing. Integers are 0, which is always a valid index. */
static void make_up_input(const hx_tensor_info *info, void *data) {
    size_t count = info->bytes / hx_dtype_size(info->dtype);
    float random[256];
    for (size_t i = 0; i < count; i++) {
        size_t next = i % HX_COUNT(random);
        if (next == 0) hx_fill_uniform(random, HX_COUNT(random), (hx_random_state){0}, i);
        hx_store_real(info->dtype, data, i,
                      hx_dtype_is_float(info->dtype) ? (double)random[next] : info->dtype == HX_BOOL);
    }
}

static hx_status fill_inputs(cli_model *model, hx_error *error) {
    if (model->selected.data) {
        hx_samples samples = hx_dataset_samples(model->selected.data);
        return samples.read(samples.user, 0, model->input_buffers, NULL, error);
    }
    for (size_t i = 0; i < model->selected.method->input_count; i++)
        make_up_input(model->selected.method->inputs[i], model->input_buffers[i]);
    return HX_OK;
}

/* Other runtimes, and the estimate, give their times at the highest clocks. So that is the default here. */
static void raise_clocks(cli_context *cli, const cli_model *model) {
    for (size_t i = 0; i < cli->settings.named.count; i++)
        if (strcmp(cli->settings.named.items[i]->name, "power") == 0) return;
    hx_error refusal;
    if (hx_program_set_power(model->program, HX_POWER_BURST, &refusal) != HX_OK)
        hx_log(&cli->host, HX_LOG_WARNING, "the NPU's clocks are left to the system: %s", refusal.message);
}

static const char *power_name(hx_power_mode mode) {
    const hx_option_choice *choice = hx_power_modes;
    while (choice->value != (int)mode) choice++;
    return choice->name;
}

static hx_status time_call(cli_model *model, double *out_ms, hx_error *error) {
    HX_TRY(cli_model_reset_state(model, error));
    double start_ms = hx_now_ms();
    hx_status status = cli_model_call(model, error);
    *out_ms = hx_now_ms() - start_ms;
    return status;
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static hx_status measure(cli_context *cli, cli_model *model, timing *out, hx_error *error) {
    /* The emulator is slow and its times say nothing about a device, so it gets no warm-up and may run just once. */
    bool is_emulated = hx_program_engine(model->program) == HX_ENGINE_EMULATOR;
    size_t asked = (size_t)cli->settings.runs;
    size_t least = asked ? asked : is_emulated ? 1 : MIN_RUNS, most = asked ? asked : MAX_RUNS;
    for (double elapsed_ms, end_ms = hx_now_ms() + WARM_UP_MS; !is_emulated && hx_now_ms() < end_ms;) {
        HX_TRY(hx_progress(&cli->host, "Warming up", 0, 0, error));
        HX_TRY(time_call(model, &elapsed_ms, error));
    }

    HX_LIST(double) times = {0};
    double end_ms = hx_now_ms() + MEASURE_MS;
    do {
        double elapsed_ms;
        HX_TRY(hx_progress(&cli->host, "Timing", times.count, asked, error));
        HX_TRY(time_call(model, &elapsed_ms, error));
        /* Peak memory is read early, so that the growing list of times is not counted. */
        if (times.count + 1 == least) out->peak_rss_mb = cli_peak_rss_mb();
        if (!HX_PUSH(&cli->arena, &times, elapsed_ms)) return hx_fail_memory(error);
    } while (times.count < least || (times.count < most && hx_now_ms() < end_ms));

    qsort(times.items, times.count, sizeof *times.items, compare_times);
    out->runs = times.count;
    out->min_ms = times.items[0];
    out->median_ms = (times.items[(times.count - 1) / 2] + times.items[times.count / 2]) / 2;
    out->p99_ms = times.items[hx_ceil_div(99 * (int64_t)times.count, 100) - 1];
    return HX_OK;
}

/* The part of the NPU's inputs and outputs, by size, that was not in shared buffers. */
static double copied_fraction(hx_npu_facts npu) {
    return npu.copied_bytes ? (double)npu.copied_bytes / (double)(npu.copied_bytes + npu.shared_bytes) : 0;
}

static void write_npu_json(hx_npu_facts npu, hx_buffer *out) {
    hx_json_open(out, "npu", '{');
    cli_add_chip_json(npu, out);
    hx_json_add_text(out, "power", power_name(npu.power));
    hx_json_add_real(out, "copied_fraction", copied_fraction(npu));
    hx_json_close(out, "}");
}

/* Leaves the object open, so that --profile can add to it. */
static void write_json(const cli_model *model, const cli_estimate *estimate, const timing *t, hx_buffer *out) {
    hx_json_open(out, NULL, '{');
    hx_json_add_text(out, "method", model->selected.method->name);
    if (estimate->cycles) {
        hx_json_add_int(out, "estimated_cycles", estimate->cycles);
        hx_json_add_real(out, "estimated_ms", estimate->ms);
        hx_json_add_text(out, "simulated_soc", estimate->simulated_soc);
    }
    hx_json_add_int(out, "runs", (int64_t)t->runs);
    hx_json_add_real(out, "min_ms", t->min_ms);
    hx_json_add_real(out, "median_ms", t->median_ms);
    hx_json_add_real(out, "p99_ms", t->p99_ms);
    hx_json_add_real(out, "load_ms", model->load_ms);
    hx_json_add_real(out, "peak_rss_mb", t->peak_rss_mb);
    hx_json_add_text(out, "measured_on", hx_engine_name(hx_program_engine(model->program)));
    if (hx_program_engine(model->program) == HX_ENGINE_DEVICE)
        write_npu_json(hx_npu_describe(model->program->npu), out);
}

static void write_text(const cli_model *model, const cli_estimate *estimate, const timing *t, hx_buffer *out) {
    hx_engine engine = hx_program_engine(model->program);
    if (estimate->cycles)
        hx_buffer_printf(out,
                         "Simulated, not measured: a call of %s takes about %.3g ms on the NPU of %s\n"
                         "  cycles    %" PRId64 ", simulated for %s\n",
                         model->selected.method->name, estimate->ms, estimate->soc, estimate->cycles,
                         estimate->simulated_soc);
    hx_buffer_printf(out,
                     "%zu call%s of %s on %s\n  median    %.3f ms\n  p99       %.3f ms\n  fastest   %.3f ms\n"
                     "  load      %.1f ms\n  peak RSS  %.1f MB\n",
                     t->runs, t->runs == 1 ? "" : "s", model->selected.method->name, cli_engine_phrase(engine),
                     t->median_ms, t->p99_ms, t->min_ms, model->load_ms, t->peak_rss_mb);
    if (engine == HX_ENGINE_EMULATOR) hx_buffer_printf(out, "The emulator's times say nothing about a device.\n");
    if (engine != HX_ENGINE_DEVICE) return;
    hx_npu_facts npu = hx_npu_describe(model->program->npu);
    hx_buffer_printf(out, "  clocks    %s\n  copied    %.0f%% of the NPU's inputs and outputs\n", power_name(npu.power),
                     100 * copied_fraction(npu));
}

static hx_status bench_command(cli_context *cli, hx_error *error) {
    cli_model model;
    timing t = {0};
    cli_estimate estimate = {0};
    hx_status status = cli_model_open(cli, &model, error);
    if (status == HX_OK) status = cli_read_estimate(&cli->arena, &model, &estimate, error);
    if (status == HX_OK) status = fill_inputs(&model, error);
    if (status == HX_OK) raise_clocks(cli, &model);
    if (status == HX_OK) status = measure(cli, &model, &t, error);
    if (status == HX_OK) (cli->settings.json ? write_json : write_text)(&model, &estimate, &t, &cli->out);
    if (status == HX_OK && (cli->settings.profile || cli->settings.trace))
        status = cli_profile(cli, &model, &estimate, t.runs, error);
    if (cli->settings.json) hx_json_close(&cli->out, "}");
    cli_model_close(&model);
    return status;
}

const cli_command cli_bench_command = {
    .id = HX_CMD_BENCH,
    .name = "bench",
    .synopsis = "PROGRAM.hxp [OPTION...]",
    .summary = "Measure a program's latency, load time and memory",
    .example = "model.hxp --threads 2",
    .operand = "a program (.hxp)",
    .run = bench_command,
};
