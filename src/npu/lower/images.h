/* Recognizes images and the ops around them, for the lowering choices of convolutional networks. */
#ifndef HX_NPU_LOWER_IMAGES_H
#define HX_NPU_LOWER_IMAGES_H

#include "ir/graph.h"

/* HTP cuts the height and the width of a tensor into tiles of this many elements. */
#define HX_TILE_SIDE 8
#define HX_TILE_CHANNELS 32
#define HX_MOST_IMAGE_CHANNELS 4 /* in a picture that a network takes */
#define HX_SMALL_IMAGE_PIXELS (224 * 224)

/* Whether the value can be a channels-last image: it has four axes, and more than one row and one column. */
static inline bool hx_is_image(const hx_value *value) {
    return hx_rank(value) == 4 && hx_count(value) > 0 && hx_dim(value, 1) > 1 && hx_dim(value, 2) > 1;
}
/* Whether the node is a PERMUTE from [N, C, H, W] to [N, H, W, C], or the reverse. */
bool hx_makes_channels_last(const hx_node *node);
bool hx_makes_channels_first(const hx_node *node);

/* Whether HTP is slow to quantize a channels-first picture to 8 bits and transpose it to this shape. It has a fast way
 * to do both at once, but only for larger pictures. */
bool hx_quantizes_slowly(const hx_shape *picture);
/* Whether a CONV is 3 by 3 with a stride of 2. HTP has its own 8-bit kernel for that on a picture. */
bool hx_is_small_strided_kernel(const hx_node *conv);

/* Whether a GATHER of this image's channels can be a convolution, whose weight is a matrix of zeros and ones. */
bool hx_can_pick_channels(const hx_value *image);
/* Whether the node is such a GATHER, with constant indices that are all in range. */
bool hx_picks_channels(const hx_node *gather);

#endif
