/* Stores how a method's inputs are padded, and pads and cuts tensors accordingly.
 *
 * The note "pad.METHOD" holds integers, each followed by a space: the length, the family, each input's mask and the
 * bits of its value as a double, and each output's mask. */
#ifndef HX_HXP_PADDING_NOTE_H
#define HX_HXP_PADDING_NOTE_H

#include "hexcast/padding.h"
#include "ir/module.h"

/* Gives NULL if the method has no note. The result lives in `arena`. */
hx_status hx_method_padding(hx_arena *arena, const hx_module *module, size_t method, const hx_padding **out,
                            hx_error *error);
hx_status hx_write_padding_note(hx_module *module, size_t method, const hx_padding *padding, hx_error *error);

/* The tensor with `length` along the axes in the mask. */
hx_tensor_info hx_tensor_at_length(const hx_tensor_info *tensor, uint32_t axes, int64_t length);
/* Sets `count` of a tensor's elements to a real number. */
void hx_fill_with(const hx_tensor_info *tensor, double value, void *data, size_t count);
/* Copies the elements that two tensors of one rank and dtype both have. */
void hx_copy_overlap(const hx_tensor_info *to, void *to_data, const hx_tensor_info *from, const void *from_data);

#endif
