/* One run on a device: push what it lacks, run, pull the results, and clear up. */
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/hash.h"
#include "device/kit.h"
#include "device/relay.h"
#include "qnn/fastrpc.h"
#include "qnn/shared_memory.h"

enum { RUNNER, LIBRARIES, FIRST_WORD };

static const char log_script[] = "{ logcat -d -t 5000 || journalctl -q -n 2000 --no-pager || dmesg; } 2>/dev/null | "
                                 "grep -iE 'qnn|adsprpc|fastrpc|cdsp|hexcast-run' | tail -n 40";

typedef struct job {
    hx_device *device;
    const hx_word *words;
    size_t word_count;
    hx_bundle *bundles;        /* the runner, the libraries, and then one for each word */
    hx_output_file *files;     /* one for each word; a file is open if its path is not empty */
    const hx_word *checkpoint; /* among the words, or NULL */
    const char *name;          /* the name of the job's folder on the device */
} job;

static bool is_open(const hx_output_file *file) { return *file->path; }

static hx_status commit(const job *j, hx_output_file *file, hx_error *error) {
    hx_status status = hx_output_commit(file, error);
    if (status == HX_OK) hx_log_kept_file(j->device->arena.host, file);
    *file->path = '\0';
    return status;
}

static hx_status gather_word(job *j, size_t index, hx_error *error) {
    const hx_word *word = &j->words[index];
    hx_bundle *bundle = &j->bundles[FIRST_WORD + index];
    if (word->role == HX_WORD_OUTPUT || word->role == HX_WORD_CHECKPOINT) {
        hx_output_file file;
        hx_output_options options = {word->private_as, word->role == HX_WORD_CHECKPOINT && !word->resumes};
        HX_TRY(hx_output_open_with(&file, word->text, options, error));
        j->files[index] = file;
    }
    bundle->kind = word->kind;
    if (word->role == HX_WORD_FOLDER) return hx_bundle_add_folder(&j->device->arena, bundle, word->text, error);
    if (word->role == HX_WORD_LIBRARY || word->role == HX_WORD_DSP_LIBRARY)
        return hx_bundle_add(&j->device->arena, bundle, word->text, NULL, error);
    bool is_pushed = word->role == HX_WORD_FILE || (word->resumes && access(word->text, F_OK) == 0);
    return is_pushed ? hx_bundle_add(&j->device->arena, bundle, word->text, word->kind, error) : HX_OK;
}

static hx_status gather(job *j, const hx_module *module, hx_error *error) {
    j->bundles[RUNNER].kind = "runner";
    j->bundles[LIBRARIES].kind = "libraries";
    HX_TRY(hx_kit_runner(j->device, &j->bundles[RUNNER], error));
    hx_error cause;
    hx_status status = hx_kit_libraries(j->device, module, &j->bundles[LIBRARIES], &cause);
    if (status != HX_OK && !module->cpu_twin) return hx_fail(error, status, "%s", cause.message);
    if (status != HX_OK) {
        hx_log(j->device->arena.host, HX_LOG_WARNING, "%s", cause.message);
        hx_bundle_free(&j->bundles[LIBRARIES]);
    }
    for (size_t i = 0; i < j->word_count; i++) HX_TRY(gather_word(j, i, error));
    return HX_OK;
}

static void write_library(const hx_word *word, const hx_bundle *bundle, hx_buffer *script) {
    hx_buffer path = {.host = script->host};
    if (word->role == HX_WORD_LIBRARY) hx_buffer_printf(&path, "../%s/", bundle->place);
    hx_buffer_printf(&path, "%s%s", bundle->files.items->name, word->suffix);
    hx_shell_quote(script, hx_buffer_text(&path));
    script->failed |= path.failed;
    hx_buffer_free(&path);
}

static void write_word(const job *j, size_t index, hx_buffer *script) {
    const hx_word *word = &j->words[index];
    const char *place = j->bundles[FIRST_WORD + index].place;
    switch (word->role) {
    case HX_WORD_TEXT: hx_shell_quote(script, word->text); break;
    case HX_WORD_FILE: hx_buffer_printf(script, " ../%s/%s", place, word->kind); break;
    case HX_WORD_FOLDER: hx_buffer_printf(script, " ../%s", place); break;
    case HX_WORD_LIBRARY:
    case HX_WORD_DSP_LIBRARY: write_library(word, &j->bundles[FIRST_WORD + index], script); break;
    case HX_WORD_OUTPUT: hx_buffer_printf(script, " %s", word->kind); break;
    case HX_WORD_CHECKPOINT: break;
    }
}

/* Writes commands that create and enter the job's folder. If an earlier training run left that folder behind, it is
 * reused under --resume, and otherwise renamed. */
static void write_entry(const job *j, hx_buffer *script) {
    const hx_word *checkpoint = j->checkpoint;
    if (checkpoint && !checkpoint->resumes)
        hx_buffer_printf(script, "[ ! -d \"$job\" ] || mv \"$job\" \"$job-$$\" || exit 1; ");
    hx_buffer_printf(script, "mkdir -p \"$job\" && cd \"$job\" || exit 1; ");
    const char *pushed = checkpoint ? j->bundles[FIRST_WORD + (checkpoint - j->words)].place : NULL;
    if (pushed)
        hx_buffer_printf(script, "name=%s; [ -f $name ] || { cp ../%s/$name .copy && mv .copy $name; } || exit 1; ",
                         checkpoint->kind, pushed);
}

/* Qualcomm's stubs ask for libcdsprpc.so, which some boards have only as libcdsprpc.so.1. */
static void write_fastrpc_link(const hx_device *device, hx_buffer *script) {
    if (!strstr(device->fastrpc, HX_FASTRPC_LIBRARY ".1")) return;
    hx_buffer_printf(script, "ln -sf");
    hx_shell_quote(script, device->fastrpc);
    hx_buffer_printf(script, " " HX_FASTRPC_LIBRARY "; loaded=$loaded:$job; ");
}

/* hexcast's folders come before the device's own. FastRPC ignores ADSP_LIBRARY_PATH if DSP_LIBRARY_PATH is set. */
static void write_dsp_paths(const job *j, hx_buffer *script) {
    hx_buffer_printf(script, "dsp=\"%s", j->bundles[LIBRARIES].place ? "$qnn;" : "");
    for (size_t i = 0; i < j->word_count; i++)
        if (j->words[i].role == HX_WORD_DSP_LIBRARY)
            hx_buffer_printf(script, "$folder/%s;", j->bundles[FIRST_WORD + i].place);
    hx_buffer_printf(script,
                     "$job\"; export ADSP_LIBRARY_PATH=\"$dsp;${ADSP_LIBRARY_PATH:-" HX_DSP_FOLDERS "}\"; "
                     "[ -z \"${DSP_LIBRARY_PATH+set}\" ] || export DSP_LIBRARY_PATH=\"$dsp;$DSP_LIBRARY_PATH\"; ");
}

static void write_run_script(const job *j, hx_buffer *script) {
    const char *libraries = j->bundles[LIBRARIES].place;
    write_entry(j, script);
    /* Ignore a lost connection, so that the script still reaches its end and removes the job's folder if that is
     * empty. */
    hx_buffer_printf(script, "trap : HUP PIPE; ");
    if (j->device->options.dsp_log) hx_buffer_printf(script, "echo 0x1f >" HX_RUNNER_NAME ".farf; ");
    if (libraries) hx_buffer_printf(script, "qnn=$folder/%s; loaded=$qnn; ", libraries);
    if (libraries) write_fastrpc_link(j->device, script);
    write_dsp_paths(j, script);
    hx_buffer_printf(script, "env " HX_RELAY_VARIABLE "=1 ");
    if (j->device->options.copies_buffers) hx_buffer_printf(script, HX_SHARING_VARIABLE "=0 ");
    if (libraries) hx_buffer_printf(script, "LD_LIBRARY_PATH=\"$loaded${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\" ");
    hx_buffer_printf(script, "../%s/" HX_RUNNER_NAME, j->bundles[RUNNER].place);
    for (size_t i = 0; i < j->word_count; i++) write_word(j, i, script);
    if (libraries) hx_buffer_printf(script, " --qnn \"$qnn\"");
    hx_buffer_printf(script, "; status=$?; rm -f " HX_RUNNER_NAME ".farf " HX_FASTRPC_LIBRARY
                             "; cd ..; rmdir \"$job\" 2>/dev/null; exit $status");
}

/* Starts a script by setting $folder and $job. */
static hx_buffer begin_script(const job *j) {
    hx_buffer script = hx_shell_begin(&j->device->shell, j->device->folder);
    hx_buffer_printf(&script, "job=$folder/%s; ", j->name);
    return script;
}

static void append_device_log(const job *j, hx_error *error) {
    hx_buffer script = begin_script(j), log = {.host = script.host};
    hx_buffer_printf(&script, "%s", log_script);
    if (hx_shell_run(&j->device->shell, &script, &(hx_script){"Reading the device's log", .output = &log}, NULL) ==
        HX_OK)
        hx_error_append(error, log.size ? "\nThe device's log:\n%s" : "\nThe device's log has nothing on QNN%s",
                        hx_buffer_text(&log));
    hx_buffer_free(&log);
}

static hx_status run(job *j, const hx_script *streams, hx_error *error) {
    hx_buffer script = begin_script(j);
    write_run_script(j, &script);
    hx_status status = hx_shell_run(&j->device->shell, &script, streams, error);
    if (status != HX_OK && j->checkpoint)
        hx_error_append(error, "\nAny checkpoint that it made is still on the device, and --resume goes on from there");
    if (status != HX_OK && j->device->options.dsp_log) append_device_log(j, error);
    if (status == HX_QNN_ERROR && !j->device->options.dsp_log)
        hx_error_append(error, "\n--dsp-log shows the DSP's log");
    return status;
}

static hx_status pull_files(job *j, hx_error *error) {
    for (size_t i = 0; i < j->word_count; i++) {
        if (!is_open(&j->files[i])) continue;
        hx_buffer script = begin_script(j);
        hx_buffer_printf(&script, "cat \"$job/%s\"", j->words[i].kind);
        HX_TRY(hx_shell_run(&j->device->shell, &script,
                            &(hx_script){"Pulling the results", .output_file = &j->files[i]}, error));
        if (j->files[i].failure) return commit(j, &j->files[i], error);
    }
    for (size_t i = 0; i < j->word_count; i++)
        if (is_open(&j->files[i])) HX_TRY(commit(j, &j->files[i], error));
    return HX_OK;
}

static hx_status pull(job *j, hx_error *error) {
    bool has_results = false;
    for (size_t i = 0; i < j->word_count; i++) has_results |= is_open(&j->files[i]);
    if (!has_results) return HX_OK;
    hx_status status = pull_files(j, error);
    if (status != HX_OK) {
        hx_error_append(error, "\nThe results are still on the device, in %s/%s", j->device->folder, j->name);
        return status;
    }
    hx_buffer script = begin_script(j);
    hx_buffer_printf(&script, "rm -rf \"$job\"");
    /* A failure to clear up is ignored, since the results have already been pulled. */
    hx_shell_run(&j->device->shell, &script, &(hx_script){"Clearing up"}, NULL);
    return HX_OK;
}

/* Hashes the host's name, the checkpoint's path and its current contents. A repeated command gets the same hash, and so
 * finds the job's folder again. */
static uint64_t identify_checkpoint(const hx_host *host, const char *path) {
    char place[2][HX_MAX_PATH] = {"", ""};
    if (gethostname(place[0], HX_MAX_PATH - 1) != 0 || (*path != '/' && !getcwd(place[1], HX_MAX_PATH)))
        *place[1] = '\0';
    uint64_t id = hx_hash(place, sizeof place, hx_hash_text(path));
    hx_blob *contents;
    if (hx_blob_map_file(host, path, &contents, NULL) == HX_OK) id = hx_hash(contents->data, contents->size, id);
    hx_blob_release(contents);
    return id;
}

static hx_status name_job(job *j, hx_error *error) {
    for (size_t i = 0; i < j->word_count; i++)
        if (j->words[i].role == HX_WORD_CHECKPOINT) j->checkpoint = &j->words[i];
    uint64_t id;
    if (j->checkpoint)
        id = identify_checkpoint(j->device->arena.host, j->checkpoint->text);
    else if (getrandom(&id, sizeof id, 0) != sizeof id)
        return hx_fail(error, HX_IO_ERROR, "the system has no random numbers");
    j->name = hx_arena_printf(&j->device->arena, "hexcast-job-%016" PRIx64, id);
    return j->name ? HX_OK : hx_fail_memory(error);
}

hx_status hx_device_run(hx_device *device, const hx_module *module, const hx_word *words, size_t word_count,
                        hx_buffer *output, hx_error *error) {
    return hx_device_run_with(device, module, words, word_count, &(hx_script){"Running", .output = output}, error);
}

hx_status hx_device_run_with(hx_device *device, const hx_module *module, const hx_word *words, size_t word_count,
                             const hx_script *streams, hx_error *error) {
    hx_arena *arena = &device->arena;
    job j = {device, words, word_count, HX_NEW(arena, hx_bundle, FIRST_WORD + word_count),
             HX_NEW(arena, hx_output_file, word_count)};
    if (!j.bundles || !j.files) return hx_fail_memory(error);
    HX_TRY(name_job(&j, error));

    hx_status status = gather(&j, module, error);
    if (status == HX_OK) status = hx_bundles_push(device, j.bundles, FIRST_WORD + word_count, error);
    if (status == HX_OK) status = run(&j, streams, error);
    if (status == HX_OK) status = pull(&j, error);
    for (size_t i = 0; i < FIRST_WORD + word_count; i++) hx_bundle_free(&j.bundles[i]);
    for (size_t i = 0; i < word_count; i++)
        if (is_open(&j.files[i])) hx_output_discard(&j.files[i]);
    return status;
}
