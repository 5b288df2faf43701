/* What hexcast refuses, so that a damaged file costs little time and memory. docs/limits.md explains each.
 * The limit on rank is public: HX_MAX_RANK. */
#ifndef HX_BASE_LIMITS_H
#define HX_BASE_LIMITS_H

#include <stdint.h>

#define HX_MEGABYTE ((uint64_t)1 << 20)

#define HX_MAX_FILE_BYTES (HX_MEGABYTE << 18)
/* An archive may unpack to this many bytes, plus HX_MAX_EXPANSION times the archive's size. */
#define HX_MAX_UNPACKED_BYTES (256 * HX_MEGABYTE)
#define HX_MAX_EXPANSION 200
#define HX_MAX_JSON_BYTES (512 * HX_MEGABYTE)
#define HX_MAX_PICKLE_BYTES (8 * HX_MEGABYTE)
/* The depth of arrays and objects, in JSON and in pickles. */
#define HX_MAX_NESTING 256

/* Nodes in one graph, as exported and at every later stage. */
#define HX_MAX_NODES 500000
/* Bounds each axis, and the product of a shape's non-zero axes, so that index arithmetic cannot overflow. */
#define HX_MAX_ELEMENTS ((int64_t)1 << 40)
/* Importing may create this many bytes of constants, plus HX_MAX_FOLDED_GROWTH times the model's own data. */
#define HX_MAX_FOLDED_BYTES (512 * HX_MEGABYTE)
#define HX_MAX_FOLDED_GROWTH 64

#endif
