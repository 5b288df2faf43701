/* Each function reads one kind's own members into a model that hx_read_token_model has begun. */
#ifndef HX_TEXT_MODEL_KINDS_H
#define HX_TEXT_MODEL_KINDS_H

#include "text/model.h"

hx_status hx_read_bpe(hx_arena *arena, const hx_json *spec, hx_token_model *model, hx_error *error);
hx_status hx_read_unigram(hx_arena *arena, const hx_json *spec, hx_token_model *model, hx_error *error);
void hx_read_word_level(hx_token_model *model);
hx_status hx_read_wordpiece(const hx_json *spec, hx_token_model *model, hx_error *error);

#endif
