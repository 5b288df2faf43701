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

typedef struct hx_device {
    hx_device_options options;
    hx_arena arena;
    hx_shell shell;

    const char *machine; /* as `uname -m` prints it */
    const char *android; /* its release; empty on plain Linux */
    const char *chip;    /* all that the device calls its chip, in words separated by spaces */
    const hx_soc *soc;   /* NULL if none of those is known */
    const char *folder;  /* absolute */
    const char *own_qnn; /* the paths of the QNN libraries that it came with, separated by spaces */

    hx_scratch *scratch; /* a temporary folder on this machine, once one is needed */
} hx_device;

/* Connects, and asks the device what it is. The device may not move. Close it whatever the result. */
hx_status hx_device_open(hx_device *device, const hx_host *host, const hx_device_options *options, hx_error *error);
void hx_device_close(hx_device *device);

/* A path on this machine, for a file or folder that lasts until the device is closed. */
hx_status hx_device_scratch_path(hx_device *device, const char *name, const char **out_path, hx_error *error);

/* The same, for a new folder, which it creates. */
hx_status hx_device_scratch_folder(hx_device *device, const char *name, const char **out_path, hx_error *error);

/* An x86-64 machine has no NPU, and runs Qualcomm's emulator. */
bool hx_device_emulates(const hx_device *device);
/* Fails, saying what to do, unless the chip is known. */
hx_status hx_device_require_soc(const hx_device *device, hx_error *error);

typedef enum hx_word_role {
    HX_WORD_TEXT,
    HX_WORD_FILE,        /* a file here, which is pushed */
    HX_WORD_FOLDER,      /* likewise a folder of files */
    HX_WORD_LIBRARY,     /* a file that keeps its own name there */
    HX_WORD_DSP_LIBRARY, /* likewise, and is given by that name alone, with its folder in the DSP's search path */
    HX_WORD_OUTPUT,      /* a file here, which is pulled */
    /* An output that is no argument, since the runner derives its name. If the run breaks off it stays on the device,
     * where a run that resumes finds it for as long as the file here is unchanged. Failing that, it gets that file. */
    HX_WORD_CHECKPOINT
} hx_word_role;

typedef struct hx_word {
    const char *text;
    hx_word_role role;
    const char *kind;      /* of a path: its name on the device, a plain word such as "program" */
    bool resumes;          /* from this checkpoint */
    const char *suffix;    /* follows a library's path */
    hx_strings private_as; /* of an output: as in hx_output_options */
} hx_word;

typedef HX_LIST(hx_word) hx_words;

/* Runs hexcast-run with these arguments, and with the libraries that `module`, the program among them, needs.
 * Adds what it prints to `output`, unless that is NULL. After a failure, no file here has changed. */
hx_status hx_device_run(hx_device *device, const hx_module *module, const hx_word *words, size_t word_count,
                        hx_buffer *output, hx_error *error);

/* Compiles a small 8-bit graph for the chip, runs it on the device, and checks the result. */
hx_status hx_device_self_test(hx_device *device, const char *soc, hx_error *error);

#endif
