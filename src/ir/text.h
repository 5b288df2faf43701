/* Prints a graph as text, for people and for tests. The text cannot be read back. */
#ifndef HX_IR_TEXT_H
#define HX_IR_TEXT_H

#include "base/buffer.h"
#include "ir/graph.h"

void hx_graph_print(const hx_graph *graph, hx_buffer *out);
/* One line, without its newline: `%3 = clamp(%2) highest=6 : float32[1,8]`. */
void hx_node_print(const hx_node *node, hx_buffer *out);

#endif
