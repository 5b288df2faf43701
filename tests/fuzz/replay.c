/* Stands in for libFuzzer: fuzz_NAME FOLDER ROUNDS runs a target on each file, and on ROUNDS seeded mutations of it.
 * After a fault, fuzz_NAME.input holds the input. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/blob.h"
#include "base/file.h"
#include "base/hash.h"
#include "support/fuzz.h"

static uint64_t random_state;
static char input_path[HX_MAX_PATH];

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) {
    static const uint8_t extremes[] = {0, 1, 0x7f, 0x80, 0xff};
    (void)capacity;
    for (size_t left = 1 + fuzz_random(&random_state, 4); size > 0 && left > 0; left--) {
        size_t choice = fuzz_random(&random_state, 512);
        data[fuzz_random(&random_state, size)] = choice < 256 ? (uint8_t)choice : extremes[choice % HX_COUNT(extremes)];
    }
    return size;
}

__attribute__((weak)) size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    (void)seed;
    return LLVMFuzzerMutate(data, size, capacity);
}

/* From a copy on the heap, where ASan sees a read past the end. */
static void run(const uint8_t *data, size_t size) {
    FILE *kept = fopen(input_path, "wb");
    fuzz_require(kept && fwrite(data, 1, size, kept) == size && fclose(kept) == 0, "the input cannot be kept");
    uint8_t *copy = memcpy(hx_alloc(NULL, 1, size), data, size);
    LLVMFuzzerTestOneInput(copy, size);
    free(copy);
}

static void replay(const char *path, long rounds) {
    hx_blob *file;
    hx_error error;
    fuzz_require(hx_blob_map_file(NULL, path, &file, &error) == HX_OK, error.message);
    fprintf(stderr, "%s\n", path);
    run(file->data, file->size);
    random_state = hx_hash(file->data, file->size, 0);
    size_t capacity = 2 * file->size;
    uint8_t *mutant = hx_alloc(NULL, 1, capacity);
    for (long round = 0; round < rounds; round++) {
        unsigned seed = (unsigned)fuzz_random(&random_state, UINT32_MAX);
        run(mutant, LLVMFuzzerCustomMutator(memcpy(mutant, file->data, file->size), file->size, capacity, seed));
    }
    free(mutant);
    hx_blob_release(file);
}

int main(int argc, char **argv) {
    fuzz_require(argc == 3, "give a folder and a number of rounds");
    char pattern[HX_MAX_PATH];
    snprintf(pattern, sizeof pattern, "%s/*", argv[1]);
    snprintf(input_path, sizeof input_path, "%s.input", argv[0]);
    glob_t files;
    fuzz_require(glob(pattern, 0, NULL, &files) == 0, "the folder holds no files");
    for (size_t i = 0; i < files.gl_pathc; i++) replay(files.gl_pathv[i], strtol(argv[2], NULL, 10));
    globfree(&files);
    return unlink(input_path);
}
