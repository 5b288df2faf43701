/* A phone or a board: what it is, and running hexcast-run on it.
 *
 * Hexcast keeps to one folder there, in which it touches only what it made itself:
 *     hexcast-cache/KIND/HASH/   files that it pushed, named by their contents (bundle.h)
 *     hexcast-job-ID/            the results of one run, removed once they have been pulled */
#ifndef HX_DEVICE_DEVICE_H
#define HX_DEVICE_DEVICE_H

#include "device/shell.h"
#include "ir/module.h"
#include "options/device.h"
#include "qnn/soc.h"

/* The QNN libraries that were chosen for programs of one release and HTP version: see libraries.h. */
typedef struct hx_device_qnn {
    const char *release;
    int htp_version;
    const char *source;          /* where they come from, in words; NULL until they are chosen */
    HX_LIST(const char *) files; /* to push; none if the device's own are used */
} hx_device_qnn;

typedef struct hx_device {
    hx_device_options options;
    hx_arena arena;
    hx_shell shell;

    const char *machine; /* as `uname -m` prints it */
    const char *android; /* the Android release; empty on plain Linux */
    const char *chip;    /* every name that the device gives for its chip, separated by spaces */
    const hx_soc *soc;   /* the SoC that one of those names matches, or NULL */
    const char *folder;  /* the absolute path of hexcast's folder on the device */
    const char *own_qnn; /* the paths of the QNN libraries preinstalled on the device, separated by spaces */
    const char *fastrpc; /* the path of its libcdsprpc.so, or else of its libcdsprpc.so.1; empty if neither was found */
    const char *system;  /* the distribution and the kernel's version */
    const char *glibc;   /* such as "2.39"; empty if unknown */

    hx_device_qnn qnn;
    int unpacked_count;  /* of archives of libraries */
    hx_scratch *scratch; /* a temporary folder on this machine, once one is needed */
} hx_device;

/* Connects, and asks the device what it is. Do not copy or move `*device` afterwards. Close it even after a failure. */
hx_status hx_device_open(hx_device *device, const hx_host *host, const hx_device_options *options, hx_error *error);
void hx_device_close(hx_device *device);

/* A path on this machine, for a file or folder that lasts until the device is closed. */
hx_status hx_device_scratch_path(hx_device *device, const char *name, const char **out_path, hx_error *error);

/* Like hx_device_scratch_path, but also creates an empty folder there, in place of any earlier one. */
hx_status hx_device_scratch_folder(hx_device *device, const char *name, const char **out_path, hx_error *error);

/* An x86-64 machine has no NPU, and runs Qualcomm's emulator. */
bool hx_device_emulates(const hx_device *device);
/* Fails, saying what to do, unless the chip is known. */
hx_status hx_device_require_soc(const hx_device *device, hx_error *error);

typedef enum hx_word_role {
    HX_WORD_TEXT,
    HX_WORD_FILE,        /* the path of a local file, which is pushed to the device */
    HX_WORD_FOLDER,      /* the path of a local folder, whose files are pushed */
    HX_WORD_LIBRARY,     /* a local library, which is pushed under its own name */
    HX_WORD_DSP_LIBRARY, /* the same, but passed by its name alone and found through the DSP's search path */
    HX_WORD_OUTPUT,      /* the local path to which an output file is pulled */
    /* A training checkpoint. It is pulled like an output, but is not passed as an argument, since the runner derives
     * its name. After an interrupted run it stays on the device, and --resume continues from it as long as the local
     * checkpoint has not changed. Otherwise --resume pushes the local checkpoint. */
    HX_WORD_CHECKPOINT
} hx_word_role;

typedef struct hx_word {
    const char *text;
    hx_word_role role;
    const char *kind;      /* for a path: the file's name on the device, a plain word such as "program" */
    bool resumes;          /* for a checkpoint: the run resumes from it */
    const char *suffix;    /* for a library: text to append to its path */
    hx_strings private_as; /* for an output: it gets no wider read permissions than these files */
} hx_word;

typedef HX_LIST(hx_word) hx_words;

/* Runs hexcast-run on the device with `words` as its arguments. `module` is the program that it will run, and decides
 * which QNN libraries are pushed. Standard output is appended to `output`, which may be NULL. After a failure, no local
 * file has changed. */
hx_status hx_device_run(hx_device *device, const hx_module *module, const hx_word *words, size_t word_count,
                        hx_buffer *output, hx_error *error);
/* The same, with standard input and output as `streams` says. */
hx_status hx_device_run_with(hx_device *device, const hx_module *module, const hx_word *words, size_t word_count,
                             const hx_script *streams, hx_error *error);

#endif
