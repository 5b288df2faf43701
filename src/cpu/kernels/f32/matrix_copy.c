/* Strided copies of any element type: transposes, reversals, and copies that interleave or separate a few channels. */
#include "cpu/kernels/f32/indexing_entries.h"

#define SQUARE_BYTES 16
#define LARGEST_PIECE 32
#define MOST_BYTES_IN_PIECES 256 /* a longer row is worth a call to memcpy */
#define PIXEL_BYTES 32           /* the loops below have a fixed length, so that the compiler vectorizes them */

#define REVERSED_4 3, 2, 1, 0
#define REVERSED_8 7, 6, 5, 4, REVERSED_4
#define REVERSED_16 15, 14, 13, 12, 11, 10, 9, 8, REVERSED_8

typedef uint8_t bytes16 __attribute__((vector_size(SQUARE_BYTES)));
typedef uint16_t halves8 __attribute__((vector_size(SQUARE_BYTES)));
typedef uint32_t words4 __attribute__((vector_size(SQUARE_BYTES)));

/* Visits 0 up to `length` in blocks of `width`. The last block overlaps the one before, so that it is whole. */
#define FOR_EACH_BLOCK(at, length, width)                     \
    for (int64_t at##_next = 0, at = 0; at##_next < (length); \
         at##_next += (width), at = HX_MIN(at##_next, (length) - (width)))

HX_INLINE void zip(bytes16 a, bytes16 b, int size, bytes16 *out) {
    if (size == 1) {
        out[0] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        out[0] = (bytes16)__builtin_shufflevector((halves8)a, (halves8)b, 0, 8, 1, 9, 2, 10, 3, 11);
        out[1] = (bytes16)__builtin_shufflevector((halves8)a, (halves8)b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        out[0] = (bytes16)__builtin_shufflevector((words4)a, (words4)b, 0, 4, 1, 5);
        out[1] = (bytes16)__builtin_shufflevector((words4)a, (words4)b, 2, 6, 3, 7);
    }
}

/* Zipping the first half of a square's rows with the second half, log2(side) times, transposes it. */
HX_INLINE void transpose_by_zips(hx_matrix_copy c, int size) {
    const int side = SQUARE_BYTES / size;
    FOR_EACH_BLOCK(row, c.rows, side) FOR_EACH_BLOCK(column, c.columns, side) {
        bytes16 square[SQUARE_BYTES], zipped[SQUARE_BYTES];
        const char *from = c.from + (row + column * c.from_steps[1]) * size;
        char *to = c.to + (row * c.to_steps[0] + column) * size;
        HX_UNROLL for (int i = 0; i < side; i++, from += c.from_steps[1] * size) memcpy(&square[i], from, SQUARE_BYTES);
        HX_UNROLL for (int round = 1; round < side; round *= 2) {
            HX_UNROLL for (int i = 0; i < side / 2; i++) zip(square[i], square[i + side / 2], size, &zipped[2 * i]);
            HX_UNROLL for (int i = 0; i < side; i++) square[i] = zipped[i];
        }
        HX_UNROLL for (int i = 0; i < side; i++, to += c.to_steps[0] * size) memcpy(to, &square[i], SQUARE_BYTES);
    }
}

static void transpose_by_vectors(hx_matrix_copy c) {
    FOR_EACH_BLOCK(row, c.rows, HX_LANES) FOR_EACH_BLOCK(column, c.columns, HX_LANES) {
        hx_floats square[HX_LANES];
        const float *from = (const float *)c.from + row + column * c.from_steps[1];
        float *to = (float *)c.to + row * c.to_steps[0] + column;
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) square[i] = hx_load(from + i * c.from_steps[1]);
        hx_transpose_lanes(square);
        HX_UNROLL for (int i = 0; i < HX_LANES; i++) hx_store(to + i * c.to_steps[0], square[i]);
    }
}

/* A square is a cache line wide, so that each line is used up before the next ones can evict it. */
static void transpose_doubles(hx_matrix_copy c) {
    enum { SIZE = 8, SIDE = HX_CACHE_LINE / SIZE };
    FOR_EACH_BLOCK(row, c.rows, SIDE) FOR_EACH_BLOCK(column, c.columns, SIDE) {
        for (int64_t i = row; i < row + SIDE; i += 2) {
            const char *from = c.from + (i + column * c.from_steps[1]) * SIZE;
            char *to = c.to + (i * c.to_steps[0] + column) * SIZE;
            HX_UNROLL for (int j = 0; j < SIDE; j += 2) {
                words4 a, b;
                memcpy(&a, from + j * c.from_steps[1] * SIZE, sizeof a);
                memcpy(&b, from + (j + 1) * c.from_steps[1] * SIZE, sizeof b);
                const words4 first = __builtin_shufflevector(a, b, 0, 1, 4, 5),
                             second = __builtin_shufflevector(a, b, 2, 3, 6, 7);
                memcpy(to + (int64_t)j * SIZE, &first, sizeof first);
                memcpy(to + (c.to_steps[0] + j) * SIZE, &second, sizeof second);
            }
        }
    }
}

static bool transposes_squares(const hx_matrix_copy *c) {
    int64_t side = HX_MIN(c->rows, c->columns);
    if (side * c->size < (c->size == 8 ? HX_CACHE_LINE : SQUARE_BYTES)) return false;
    if (c->size == 8)
        transpose_doubles(*c);
    else if (c->size == 1)
        transpose_by_zips(*c, 1);
    else if (c->size == 2)
        transpose_by_zips(*c, 2);
    else if (side >= HX_LANES || HX_LANES == 4)
        transpose_by_vectors(*c);
    else
        transpose_by_zips(*c, 4);
    return true;
}

/* Defines the loops for one element type. A pixel is 2 or 3 neighbouring elements, and a plane holds one element of
 * each pixel. `restrict` on separate parameters is what lets the compiler use shuffles. */
#define DEFINE_PIXEL_LOOPS(name, type)                                                                              \
    typedef type __attribute__((may_alias)) name;                                                                   \
    enum { name##_block = PIXEL_BYTES / sizeof(type) };                                                             \
    HX_INLINE void join_##name##s(name *restrict to, const name *restrict from, int64_t stride, int channels) {     \
        for (int i = 0; i < name##_block; i++)                                                                      \
            HX_UNROLL for (int c = 0; c < channels; c++) to[i * channels + c] = from[c * stride + i];               \
    }                                                                                                               \
    HX_INLINE void split_##name##s(name *restrict a, name *restrict b, name *restrict c, const name *restrict from, \
                                   int channels) {                                                                  \
        for (int i = 0; i < name##_block; i++) {                                                                    \
            a[i] = from[i * channels];                                                                              \
            b[i] = from[i * channels + 1];                                                                          \
            if (channels == 3) c[i] = from[i * channels + 2];                                                       \
        }                                                                                                           \
    }                                                                                                               \
    HX_INLINE void convert_##name##s(hx_matrix_copy c, bool joins, int channels) {                                  \
        name *to = (name *)c.to;                                                                                    \
        const name *from = (const name *)c.from;                                                                    \
        const int64_t pixels = joins ? c.rows : c.columns, plane = joins ? c.from_steps[1] : c.to_steps[0];         \
        FOR_EACH_BLOCK(at, pixels, name##_block) {                                                                  \
            if (joins)                                                                                              \
                join_##name##s(to + at * channels, from + at, plane, channels);                                     \
            else                                                                                                    \
                split_##name##s(to + at, to + at + plane, to + at + (channels - 1) * plane, from + at * channels,   \
                                channels);                                                                          \
        }                                                                                                           \
    }                                                                                                               \
    static void convert_##name##_pixels(const hx_matrix_copy *c, bool joins, int64_t channels) {                    \
        if (joins)                                                                                                  \
            channels == 2 ? convert_##name##s(*c, true, 2) : convert_##name##s(*c, true, 3);                        \
        else                                                                                                        \
            channels == 2 ? convert_##name##s(*c, false, 2) : convert_##name##s(*c, false, 3);                      \
    }

DEFINE_PIXEL_LOOPS(byte, uint8_t)
DEFINE_PIXEL_LOOPS(word, uint32_t)

/* A transpose between planes and dense pixels, such as between PyTorch's layout of an RGB image and the IR's. */
static bool transposes_pixels(const hx_matrix_copy *c) {
    bool joins = c->columns < c->rows;
    int64_t channels = joins ? c->columns : c->rows, pixels = joins ? c->rows : c->columns;
    if (channels < 2 || channels > 3 || (joins ? c->to_steps[0] : c->from_steps[1]) != channels) return false;
    if (pixels * c->size < PIXEL_BYTES || (c->size != 1 && c->size != 4)) return false;
    (c->size == 1 ? convert_byte_pixels : convert_word_pixels)(c, joins, channels);
    return true;
}

/* Writes rows of at least `piece` bytes. Each is a copy of a contiguous row, or is filled with one element. */
HX_INLINE void write_in_pieces(hx_matrix_copy c, int64_t piece) {
    typedef uint64_t longs __attribute__((vector_size(LARGEST_PIECE)));
    const int64_t last = c.columns * c.size - piece;
    for (int64_t row = 0; row < c.rows; row++) {
        char *to = c.to + row * c.to_steps[0] * c.size;
        const char *from = c.from + row * c.from_steps[0] * c.size;
        if (c.from_steps[1] == 0) {
            const longs pattern = (longs){0} + hx_repeated(from, (size_t)c.size);
            for (int64_t at = 0; at < last; at += piece) memcpy(to + at, &pattern, (size_t)piece);
            memcpy(to + last, &pattern, (size_t)piece);
        } else {
            for (int64_t at = 0; at < last; at += piece) memcpy(to + at, from + at, (size_t)piece);
            memcpy(to + last, from + last, (size_t)piece);
        }
    }
}

/* Copies every other element of rows of 4-byte elements, a vector at a time, or 4 at a time if the rows are shorter. */
static void halve_word_rows(hx_matrix_copy c) {
    for (int64_t row = 0; row < c.rows; row++) {
        float *to = (float *)c.to + row * c.to_steps[0];
        const float *from = (const float *)c.from + row * c.from_steps[0];
        if (c.columns >= HX_LANES || HX_LANES == 4) {
            FOR_EACH_BLOCK(at, c.columns, HX_LANES) hx_store(to + at, hx_load_every_other(from + 2 * at));
            continue;
        }
        FOR_EACH_BLOCK(at, c.columns, 4) {
            words4 a, b;
            memcpy(&a, from + 2 * at, sizeof a);
            memcpy(&b, from + 2 * at + 3, sizeof b);
            a = __builtin_shufflevector(a, b, 0, 2, 5, 7);
            memcpy(to + at, &a, sizeof a);
        }
    }
}

static void reverse_byte_rows(hx_matrix_copy c) {
    for (int64_t row = 0; row < c.rows; row++) {
        char *to = c.to + row * c.to_steps[0];
        const char *from = c.from + row * c.from_steps[0] - (SQUARE_BYTES - 1);
        FOR_EACH_BLOCK(at, c.columns, SQUARE_BYTES) {
            bytes16 v;
            memcpy(&v, from - at, sizeof v);
            v = __builtin_shufflevector(v, v, REVERSED_16);
            memcpy(to + at, &v, sizeof v);
        }
    }
}

/* Reads each row forwards, which the processor prefetches better. */
static void reverse_float_rows(hx_matrix_copy c) {
    for (int64_t row = 0; row < c.rows; row++) {
        float *to = (float *)c.to + row * c.to_steps[0] + c.columns - HX_LANES;
        const float *from = (const float *)c.from + row * c.from_steps[0] - (c.columns - 1);
        FOR_EACH_BLOCK(at, c.columns, HX_LANES) {
            const hx_floats v = hx_load(from + at);
            hx_store(to - at, __builtin_shufflevector(v, v, HX_JOIN(REVERSED, HX_LANES)));
        }
    }
}

/* Rows that are contiguous, filled, reversed, or made of every other element. False if no loop here suits them. */
static bool copies_rows(const hx_matrix_copy *c) {
    const int64_t step = c->from_steps[1], bytes = c->columns * c->size;
    const bool takes_pieces = step == 0 || (step == 1 && bytes <= MOST_BYTES_IN_PIECES);
    if (takes_pieces && bytes >= LARGEST_PIECE)
        write_in_pieces(*c, LARGEST_PIECE);
    else if (takes_pieces && bytes >= LARGEST_PIECE / 2)
        write_in_pieces(*c, LARGEST_PIECE / 2);
    else if (takes_pieces && bytes >= LARGEST_PIECE / 4)
        write_in_pieces(*c, LARGEST_PIECE / 4);
    else if (step == 1)
        HX_ENTRY(move_runs)(&(hx_runs){c->to, c->from, c->to_steps[0] * c->size, c->from_steps[0] * c->size,
                                       .count = c->rows, .bytes = bytes});
    else if (step == 2 && c->size == 4 && bytes >= SQUARE_BYTES)
        halve_word_rows(*c);
    else if (step == -1 && c->size == 4 && c->columns >= HX_LANES)
        reverse_float_rows(*c);
    else if (step == -1 && c->size == 1 && bytes >= SQUARE_BYTES)
        reverse_byte_rows(*c);
    else
        return false;
    return true;
}

void HX_ENTRY(copy_matrix)(const hx_matrix_copy *c) {
    const int64_t size = c->size, *to = c->to_steps, *from = c->from_steps;
    const bool transposes = to[1] == 1 && from[0] == 1 && from[1] != 1;
    if (transposes && ((from[1] != 0 && transposes_squares(c)) || transposes_pixels(c))) return;
    if (to[1] == 1 && copies_rows(c)) return;
    /* Element by element, along the rows unless they are very short. */
    const int along = c->columns >= HX_MIN(c->rows, SQUARE_BYTES), across = !along;
    hx_runs line = {.to_stride = to[along] * size,
                    .from_stride = from[along] * size,
                    .count = along ? c->columns : c->rows,
                    .bytes = size};
    for (int64_t i = 0; i < (along ? c->rows : c->columns); i++) {
        line.to = c->to + i * to[across] * size;
        line.from = c->from + i * from[across] * size;
        HX_ENTRY(move_runs)(&line);
    }
}
