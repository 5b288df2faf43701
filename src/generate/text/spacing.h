/* transformers' clean_up_tokenization_spaces, on a stream of text: "harbour ." becomes "harbour.", and "do n't"
 * becomes "don't". */
#ifndef HX_GENERATE_TEXT_SPACING_H
#define HX_GENERATE_TEXT_SPACING_H

#include "base/buffer.h"

/* Cleans up the text from offset `first`, in place, and returns where the cleaned part ends. Unless the text is
 * complete, that leaves out a tail that the next piece could still change. */
size_t hx_clean_up_spaces(hx_buffer *text, size_t first, bool is_complete);

#endif
