/* A stand-in for a board's libcdsprpc.so, with the public functions that QNN's stubs link to. It has no DSP. When it is
 * asked to open a skel, it looks for the file as FastRPC does, writes the path to $FASTRPC_LOG, and fails. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILED = 1, GET_DSP_INFO = 2, UNABLE_TO_LOAD = 0x406 };

#define ANSWER(function, result) \
    int function(void);          \
    int function(void) { return result; }

ANSWER(remote_session_control, 0)
ANSWER(remote_handle64_close, 0)
ANSWER(remote_handle64_invoke, FAILED)
ANSWER(remote_register_dma_handle, FAILED)
ANSWER(fastrpc_mmap, FAILED)
ANSWER(fastrpc_munmap, FAILED)
ANSWER(rpcmem_alloc, 0)
ANSWER(rpcmem_free, 0)
ANSWER(rpcmem_to_fd, -1)
ANSWER(dspqueue_create, FAILED)
ANSWER(dspqueue_close, FAILED)
ANSWER(dspqueue_export, FAILED)
ANSWER(dspqueue_read, FAILED)
ANSWER(dspqueue_read_noblock, FAILED)
ANSWER(dspqueue_write, FAILED)
ANSWER(dspqueue_write_noblock, FAILED)

int remote_handle_control(uint32_t request, uint32_t *words, uint32_t bytes);
int remote_handle64_open(const char *uri, uint64_t *out_handle);

/* A query of the DSP's capabilities is three words, the last of which takes the answer. Every answer is yes. */
int remote_handle_control(uint32_t request, uint32_t *words, uint32_t bytes) {
    if (request == GET_DSP_INFO && bytes == 3 * sizeof *words) words[2] = 1;
    return 0;
}

/* The URI reads "file:///libQnnHtpV68Skel.so?...". */
int remote_handle64_open(const char *uri, uint64_t *out_handle) {
    *out_handle = 0;
    const char *name = uri + strlen("file:///"), *folders = getenv("DSP_LIBRARY_PATH"),
               *log_path = getenv("FASTRPC_LOG");
    if (!folders) folders = getenv("ADSP_LIBRARY_PATH");
    FILE *log = log_path ? fopen(log_path, "a") : NULL;
    for (size_t length; log && folders && *folders; folders += length + (folders[length] == ';')) {
        char path[4096];
        length = strcspn(folders, ";");
        snprintf(path, sizeof path, "%.*s/%.*s", (int)length, folders, (int)strcspn(name, "?"), name);
        if (access(path, F_OK) != 0) continue;
        fprintf(log, "%s\n", path);
        break;
    }
    if (log) fclose(log);
    return UNABLE_TO_LOAD;
}
