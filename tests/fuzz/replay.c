/* Stands in for libFuzzer: runs a target once on each file in a folder. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/blob.h"
#include "base/file.h"
#include "support/fuzz.h"

/* Nothing is mutated here, but a target's own mutator must link. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) { // NOLINT(readability-non-const-parameter)
    (void)data;
    (void)capacity;
    return size;
}

/* From a copy on the heap, where ASan sees a read past the end. */
static void replay(const char *path) {
    hx_blob *file;
    hx_error error;
    fuzz_require(hx_blob_map_file(NULL, path, &file, &error) == HX_OK, error.message);
    uint8_t *copy = hx_alloc(NULL, 1, file->size);
    memcpy(copy, file->data, file->size);
    fprintf(stderr, "%s\n", path);
    LLVMFuzzerTestOneInput(copy, file->size);
    free(copy);
    hx_blob_release(file);
}

int main(int argc, char **argv) {
    fuzz_require(argc == 2, "give one folder");
    char pattern[HX_MAX_PATH];
    snprintf(pattern, sizeof pattern, "%s/*", argv[1]);
    glob_t files;
    fuzz_require(glob(pattern, 0, NULL, &files) == 0, "the folder holds no files");
    for (size_t i = 0; i < files.gl_pathc; i++) replay(files.gl_pathv[i]);
    globfree(&files);
    return 0;
}
