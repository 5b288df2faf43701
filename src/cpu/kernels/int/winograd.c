/* Winograd's F(4x4, 3x3) in exact integer arithmetic: 36 multiplies of 16 bits for a tile, instead of 144 of 8 bits.
 *
 * The transforms of centred inputs and of filters fit 16 bits, once the filter transform's fractions are moved into the
 * output transform and multiplied by 24 along each axis. A tile then comes out as 576 times its sums, modulo 2^32.
 * Since 576 is 64 * 9, and 9 has an inverse, that gives the sums modulo 2^26. The sums of a slice of channels are
 * smaller than 2^25, so they are known exactly.
 *
 * Arm has no 16-bit dot product, so this is for x86 alone. */
#include "base/number.h"
#include "cpu/kernels/int/entries.h"
#include "cpu/kernels/int/tile.h"

#ifdef HX_HAS_WINOGRAD

enum { SIDE = HX_INTEGER_PATCH, OUTPUTS = HX_INTEGER_PATCH - 2, GROUP = HX_INTEGER_TILE_GROUP, CENTRE = 128 };
#define INVERSE_OF_9 0x38e38e39U
_Static_assert(4 * HX_INTEGER_SLICE_QUADS * 9 * CENTRE * 128 < 1 << 25, "a slice's sums must fit 26 signed bits");

typedef int16_t words __attribute__((vector_size(HX_BYTES)));
typedef uint16_t unsigned_words __attribute__((vector_size(HX_BYTES)));

/* The even or the odd bytes, as signed numbers. */
HX_INLINE words half_of(hx_u8s bytes, bool odd) {
    return (words)(odd ? (unsigned_words)bytes : (unsigned_words)bytes << 8) >> 8;
}

HX_INLINE void transform_input_line(const words *d, int step, words line[SIDE]) {
    words a = d[4 * step] - d[2 * step], b = d[3 * step] - d[step];
    words c = d[4 * step] - d[2 * step] * 4, e = d[3 * step] - d[step] * 4;
    line[0] = (d[0] - d[2 * step]) * 4 + a;
    line[1] = c + e;
    line[2] = c - e;
    line[3] = a + (b + b);
    line[4] = a - (b + b);
    line[5] = d[5 * step] - d[3 * step] - b * 4;
}

/* Transforms HX_BYTES channels of a patch: the even ones, and then the odd ones. */
HX_INLINE void transform_patch(const hx_integer_patch *patch, int64_t channel, int64_t left) {
    words pixels[2][SIDE][SIDE];
    for (int x = 0; x < SIDE; x++) {
        hx_u8s bytes[SIDE];
        HX_UNROLL for (int y = 0; y < SIDE; y++) {
            bytes[y] = hx_load_bytes_up_to(patch->pixels[y * SIDE + x] + channel, left) ^ CENTRE;
        }
        HX_UNROLL for (int odd = 0; odd < 2; odd++) {
            words column[SIDE];
            HX_UNROLL for (int y = 0; y < SIDE; y++) column[y] = half_of(bytes[y], odd);
            transform_input_line(column, 1, pixels[odd][x]);
        }
    }
    for (int odd = 0; odd < 2; odd++) {
        uint8_t *to = patch->points + odd * patch->half_bytes + channel;
        for (int y = 0; y < SIDE; y++) {
            words line[SIDE];
            transform_input_line(&pixels[odd][0][0] + y, SIDE, line);
            HX_UNROLL for (int x = 0; x < SIDE; x++, to += patch->point_bytes) hx_store_bytes(to, (hx_u8s)line[x]);
        }
    }
}

void HX_ENTRY(winograd_input)(const hx_integer_patch *patch) {
    const hx_integer_patch p = *patch;
    int64_t channel = 0;
    for (; channel + HX_BYTES <= p.channels; channel += HX_BYTES) transform_patch(&p, channel, HX_BYTES);
    if (channel < p.channels) transform_patch(&p, channel, p.channels - channel);
}

HX_INLINE words filter_point(words a, words b, words c, int point) {
    switch (point) {
    case 0: return a;
    case 1: return a + c + b;
    case 2: return a + c - b;
    case 3: return a + c * 4 + (b + b);
    case 4: return a + c * 4 - (b + b);
    default: return c;
    }
}

typedef words filter_points[HX_INTEGER_SLICE_QUADS][2][HX_PANEL_VECTORS];
typedef hx_bits point_sums[SIDE * SIDE][HX_PANEL_VECTORS];
typedef hx_ints pixel_sums[OUTPUTS][OUTPUTS][HX_PANEL_VECTORS];

/* Some quads of channels, for all the tiles. */
typedef struct slice {
    const uint8_t *filters, *points;
    int64_t quads, vectors, tap_bytes;
} slice;

/* Makes one row of the filters' points. A panel that is short of vectors gets its last one repeated. */
HX_INLINE void transform_filters(const slice s, int row, filter_points *points) {
    for (int64_t quad = 0; quad < s.quads; quad++) {
        for (int v = 0; v < HX_PANEL_VECTORS; v++) {
            const uint8_t *from = s.filters + (quad * s.vectors + HX_MIN(v, s.vectors - 1)) * HX_BYTES;
            HX_UNROLL for (int odd = 0; odd < 2; odd++) {
                words line[3];
                HX_UNROLL for (int x = 0; x < 3; x++) {
                    words taps[3];
                    HX_UNROLL for (int y = 0; y < 3; y++) {
                        taps[y] = half_of(hx_load_bytes(from + (3 * y + x) * s.tap_bytes), odd);
                    }
                    line[x] = filter_point(taps[0], taps[1], taps[2], row);
                }
                HX_UNROLL for (int x = 0; x < SIDE; x++) {
                    points[x][quad][odd][v] = filter_point(line[0], line[1], line[2], x);
                }
            }
        }
    }
}

/* Multiplies one point of a group of tiles, and prefetches a little with each quad. Inlined, it would spill its
 * strides. */
static __attribute__((noinline)) void multiply_group(const uint8_t *points, int64_t half_bytes, int64_t quads,
                                                     filter_points filters, point_sums *out, int point, uintptr_t ahead,
                                                     int64_t ahead_step) {
    hx_ints sums[GROUP][HX_PANEL_VECTORS];
    HX_UNROLL for (int r = 0; r < GROUP; r++) {
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[r][v] = (hx_ints){0};
    }
    int64_t quad = 0;
    do {
        hx_prefetch(ahead += (uintptr_t)ahead_step);
        const uint8_t *later = points + GROUP * half_bytes;
        HX_HOLD_NUMBER(later);
        HX_UNROLL for (int odd = 0; odd < 2; odd++) {
            hx_u8s weights[HX_PANEL_VECTORS];
            HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
                weights[v] = (hx_u8s)filters[quad][odd][v];
                HX_PIN(weights[v]);
            }
            HX_UNROLL for (int r = 0; r < GROUP; r++) {
                hx_u8s x = hx_splat_quad((r < GROUP / 2 ? points : later) + (2 * r + odd) % GROUP * half_bytes);
                HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) sums[r][v] =
                    hx_dot_words(sums[r][v], x, weights[v]);
            }
        }
        points += 4;
    } while (++quad < quads);
    HX_UNROLL for (int r = 0; r < GROUP; r++) {
        HX_UNROLL for (int v = 0; v < HX_PANEL_VECTORS; v++) {
            HX_PIN(sums[r][v]);
            out[r][point][v] = (hx_bits)sums[r][v];
        }
    }
}

/* Each point prefetches a quarter of one tap of the filters at `upcoming`. */
static void multiply_slice(const hx_integer_tiles *tiles, const slice s, const uint8_t *upcoming,
                           filter_points *filters, point_sums *sums) {
    const hx_integer_tiles t = *tiles;
    for (int row = 0; row < SIDE; row++) {
        HX_UNROLL for (int known = 0; known < SIDE; known++) {
            if (row == known) transform_filters(s, known, filters);
        }
        for (int point = row * SIDE; point < (row + 1) * SIDE; point++) {
            uintptr_t ahead =
                (uintptr_t)upcoming + (uintptr_t)(point / 4 * s.tap_bytes + point % 4 * s.quads * s.vectors * HX_LANES);
            for (int64_t tile = 0; tile < t.count; tile += GROUP) {
                multiply_group(s.points + point * t.point_bytes + 2 * tile * t.half_bytes, t.half_bytes, s.quads,
                               filters[point % SIDE], sums + tile, point, ahead, s.vectors * HX_LANES);
            }
        }
    }
}

HX_INLINE void transform_output_line(const hx_bits *m, int step, hx_bits line[OUTPUTS]) {
    hx_bits even = (m[step] + m[2 * step]) << 2, odd = (m[step] - m[2 * step]) << 2;
    hx_bits sum = m[3 * step] + m[4 * step], difference = m[3 * step] - m[4 * step];
    line[0] = (m[0] << 2) + (m[0] + m[0]) + sum - even;
    line[1] = difference + difference - odd;
    line[2] = (sum << 2) - even;
    line[3] = ((m[5 * step] + m[5 * step] + m[5 * step] + difference) << 3) - odd;
}

/* Adds a slice's sums to the tile's pixels, which begin as `start` if that is not NULL. */
static void transform_output(point_sums sums, const hx_ints *start, pixel_sums pixels) {
    for (int v = 0; v < HX_PANEL_VECTORS; v++) {
        hx_bits rows[SIDE * OUTPUTS];
        HX_UNROLL for (int y = 0; y < SIDE; y++) {
            transform_output_line((const hx_bits *)sums + y * SIDE * HX_PANEL_VECTORS + v, HX_PANEL_VECTORS,
                                  rows + y * OUTPUTS);
        }
        HX_UNROLL for (int x = 0; x < OUTPUTS; x++) {
            hx_bits column[OUTPUTS];
            transform_output_line(rows + x, OUTPUTS, column);
            HX_UNROLL for (int y = 0; y < OUTPUTS; y++) {
                pixels[y][x][v] = (start ? start[v] : pixels[y][x][v]) + ((hx_ints)(column[y] * INVERSE_OF_9) >> 6);
            }
        }
    }
}

static void store_tile(hx_integer_product p, const hx_integer_tile *tile, int64_t line_bytes, pixel_sums pixels) {
    p.out += tile->pixel * p.out_stride;
    p.row_count = tile->width;
    for (int y = 0; y < tile->height; y++, p.out += line_bytes) {
        for (int x = 0; x < tile->width; x += 2)
            hx_finish_tile((hx_tile_shape){2, HX_PANEL_VECTORS}, &p, x, pixels[y] + x);
    }
}

size_t HX_ENTRY(winograd_scratch_bytes)(int64_t tiles) {
    return sizeof(filter_points[SIDE]) + (size_t)tiles * (sizeof(point_sums) + sizeof(pixel_sums));
}

void HX_ENTRY(winograd_multiply)(const hx_integer_product *product, const hx_integer_tiles *tiles) {
    filter_points *filters = tiles->scratch;
    point_sums *sums = (point_sums *)(filters + SIDE);
    pixel_sums *pixels = (pixel_sums *)(sums + hx_round_up((size_t)tiles->count, GROUP));
    const int64_t quads = tiles->channels / 4, vectors = hx_ceil_div(product->columns, HX_LANES);
    const int64_t slices = hx_ceil_div(quads, HX_INTEGER_SLICE_QUADS), header = sizeof(int32_t[HX_PANEL_COLUMNS]);
    hx_ints start[HX_PANEL_VECTORS];
    for (int v = 0; v < HX_PANEL_VECTORS; v++)
        start[v] = hx_load_ints(product->panel + HX_MIN(v, vectors - 1) * HX_BYTES) * (CENTRE - product->zero_point);

    for (int64_t i = 0; i < slices; i++) {
        const int64_t first = quads * i / slices, end = quads * (i + 1) / slices;
        const slice s = {product->panel + header + first * vectors * HX_BYTES, product->rows + 4 * first, end - first,
                         vectors, quads * vectors * HX_BYTES};
        multiply_slice(tiles, s, end < quads ? s.filters + s.quads * vectors * HX_BYTES : product->next_panel + header,
                       filters, sums);
        for (int64_t tile = 0; tile < tiles->count; tile++) {
            transform_output(sums[tile], i == 0 ? start : NULL, pixels[tile]);
            if (end == quads) store_tile(*product, &tiles->places[tile], tiles->line_bytes, pixels[tile]);
        }
    }
}

#endif
