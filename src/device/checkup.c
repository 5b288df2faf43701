#include "device/checkup.h"

#include <string.h>

#include "device/kit.h"
#include "device/libraries.h"
#include "device/redact.h"
#include "device/trial_program.h"

/* What a trial does with its compiled program. */
typedef hx_status trial_fn(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error);

#define CLOCKS "clocks "

hx_status hx_checkup_record(hx_checkup *checkup, hx_trial trial, hx_status status, const hx_error *cause,
                            hx_error *error) {
    if (status == HX_CANCELLED) return hx_fail(error, status, "%s", cause->message);
    if (!trial.reason) trial.reason = "";
    if (status != HX_OK) {
        trial.result = HX_TRIAL_FAILED;
        trial.reason = hx_redact(checkup->device, cause->message);
        if (checkup->first_failure.code == HX_OK)
            hx_error_set(&checkup->first_failure, status, "%s: %s", trial.name, cause->message);
    }
    return trial.reason && HX_PUSH(&checkup->device->arena, &checkup->trials, trial) ? HX_OK : hx_fail_memory(error);
}

static hx_status bench(hx_checkup *checkup, hx_trial_program *program, const char *power, hx_trial *trial,
                       hx_error *error) {
    const hx_json *result;
    HX_TRY(hx_trial_program_bench(program, power, &result, error));
    checkup->npu = hx_json_member(result, "npu");
    trial->measured_ms = hx_json_real(hx_json_member(result, "median_ms"));
    return HX_OK;
}

static hx_status try_results(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error) {
    (void)checkup, (void)trial;
    return hx_trial_program_check(program, error);
}

/* Reads the chip first. If that fails, so will the test graph, which then gives the reason. */
static hx_status try_test_graph(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error) {
    if (!hx_device_emulates(checkup->device) &&
        hx_trial_program_read_chip(program, &checkup->npu, error) == HX_CANCELLED)
        return HX_CANCELLED;
    return try_results(checkup, program, trial, error);
}

static hx_status try_shared_buffers(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error) {
    (void)trial;
    HX_TRY(hx_trial_program_check(program, error));
    HX_TRY(bench(checkup, program, "system", &(hx_trial){0}, error));
    if (hx_json_real(hx_json_member(checkup->npu, "copied_fraction")) == 0) return HX_OK;
    return hx_fail(error, HX_QNN_ERROR, "the tensors were copied, since FastRPC or QNN refused to share them");
}

static hx_status try_clocks(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error) {
    return bench(checkup, program, trial->name + strlen(CLOCKS), trial, error);
}

static hx_status try_latency(hx_checkup *checkup, hx_trial_program *program, hx_trial *trial, hx_error *error) {
    trial->estimated_ms = program->estimated_ms;
    HX_TRY(hx_trial_program_check(program, error));
    return bench(checkup, program, NULL, trial, error);
}

/* Compiles the model once, and records a trial of it under each name. `names` ends with NULL. */
static hx_status try_model(hx_checkup *checkup, const char *soc, const hx_trial_model *model, trial_fn *try,
                           const char *const *names, hx_error *error) {
    hx_trial_program program;
    hx_error cause;
    hx_status status = HX_OK, compiled = hx_trial_program_compile(&program, checkup->device, model, soc, &cause);
    for (; status == HX_OK && *names; names++) {
        hx_trial trial = {*names, program.obstacle ? HX_TRIAL_SKIPPED : HX_TRIAL_PASSED, program.obstacle};
        hx_status outcome = compiled != HX_OK || program.obstacle ? compiled : try(checkup, &program, &trial, &cause);
        status = hx_checkup_record(checkup, trial, outcome, &cause, error);
    }
    hx_trial_program_free(&program);
    return status;
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool last_passed(const hx_checkup *checkup) {
    return checkup->trials.items[checkup->trials.count - 1].result == HX_TRIAL_PASSED;
}

/* Looks for the runner and the libraries first, since every trial would fail without them. */
static hx_status find_kit(hx_device *device, const char *soc_name, const char *release, hx_error *error) {
    hx_bundle runner = {0};
    hx_status status = hx_kit_runner(device, &runner, error);
    hx_bundle_free(&runner);
    if (status != HX_OK || hx_device_emulates(device)) return status;
    hx_soc soc;
    HX_TRY(hx_soc_resolve(&(hx_soc){soc_name}, &soc, error));
    return hx_find_device_qnn(device, release, soc.htp_version, error);
}

hx_status hx_checkup_run(hx_checkup *checkup, const char *soc, const char *release, hx_error *error) {
    hx_device_options *options = &checkup->device->options;
    hx_error cause;
    hx_status found = find_kit(checkup->device, soc, release, &cause);
    HX_TRY(hx_checkup_record(checkup, (hx_trial){"runner and libraries"}, found, &cause, error));
    if (found != HX_OK) return HX_OK;

    /* Buffers are shared only in their own trial and after it has passed, so that a fault there fails no other. */
    bool may_share = !options->copies_buffers;
    options->copies_buffers = true;
    HX_TRY(try_model(checkup, soc, &hx_doubling_model, try_test_graph, NAMES("test graph"), error));
    checkup->runs_test_graph = last_passed(checkup);
    if (hx_device_emulates(checkup->device)) return HX_OK;

    options->copies_buffers = false;
    HX_TRY(try_model(checkup, soc, &hx_doubling_model, try_shared_buffers, NAMES("shared buffers"), error));
    options->copies_buffers = !may_share || !last_passed(checkup);
    HX_TRY(try_model(checkup, soc, &hx_two_method_model, try_results, NAMES("weight sharing"), error));
    HX_TRY(try_model(checkup, soc, hx_timed_models, try_clocks,
                     NAMES(CLOCKS "system", CLOCKS "burst", CLOCKS "sustained", CLOCKS "balanced", CLOCKS "saver"),
                     error));
    for (const hx_trial_model *model = hx_timed_models; model < hx_timed_models + HX_TIMED_MODEL_COUNT; model++)
        HX_TRY(try_model(checkup, soc, model, try_latency, NAMES(model->name), error));
    return HX_OK;
}
