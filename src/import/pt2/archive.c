#include "import/pt2/archive.h"

#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "hxp/program_file.h"
#include "import/pt2/graph.h"
#include "import/pt2/saved.h"
#include "import/pt2/schema.h"

static bool starts_with(hx_span bytes, size_t offset, const char *text) {
    return bytes.size >= offset + strlen(text) && memcmp(bytes.data + offset, text, strlen(text)) == 0;
}

static hx_zip_entry *find_matching(const hx_zip *zip, const char *pattern) {
    for (size_t i = 0; i < zip->entry_count; i++)
        if (hx_glob_match(pattern, zip->entries[i].name)) return &zip->entries[i];
    return NULL;
}

static const char *describe_foreign_zip(const hx_zip *zip) {
    if (find_matching(zip, "code/*") || hx_zip_find(zip, "constants.pkl")) return "a TorchScript file";
    if (hx_zip_find(zip, "data.pkl")) return "a state dict or another object written by torch.save";
    if (find_matching(zip, "data/aotinductor/*")) return "an AOTInductor package, which holds no exported graph";
    if (find_matching(zip, "*.npy")) return "a NumPy .npz file";
    return "a zip archive with no exported program in it";
}

static const char *describe_foreign_bytes(hx_span bytes) {
    if (bytes.size == 0) return "an empty file";
    if (hx_is_program_file(bytes.data, bytes.size)) return "a program (.hxp) that is already compiled";
    if (starts_with(bytes, 0, "GGUF")) return "a GGUF file";
    if (starts_with(bytes, 4, "TFL3")) return "a TensorFlow Lite model";
    if (starts_with(bytes, 4, "FT0")) return "the weights of an ExecuTorch program (.ptd)";
    if (starts_with(bytes, 4, "ET1")) return "an ExecuTorch program";
    if (starts_with(bytes, 8, "{\"") && hx_little_endian(bytes.data, 8) < bytes.size)
        return "a safetensors file, which holds tensors but no graph";
    if (bytes.size > 2 && bytes.data[0] == 0x80 && bytes.data[1] >= 2 && bytes.data[1] <= 5)
        return "a pickle, such as a state dict written by torch.save";
    return "a file of some other kind";
}

/* For a file that only stands for a model, or wraps one: what it is, and how to get the model. Otherwise NULL. */
static const char *describe_stand_in(hx_span bytes) {
    if (hx_is_lfs_pointer(bytes.data, bytes.size)) return "a Git LFS pointer. Run `git lfs pull` to get the model";
    if (starts_with(bytes, 0, "<!") || starts_with(bytes, 0, "<html") || starts_with(bytes, 0, "<?xml"))
        return "a web page. Download the model's file, and not the page about it";
    if (starts_with(bytes, 0, "\x1f\x8b") || starts_with(bytes, 0, "BZh") || starts_with(bytes, 1, "7zXZ") ||
        starts_with(bytes, 257, "ustar"))
        return "a compressed file or a tar archive. Unpack it first";
    if (starts_with(bytes, 4, "ORTM")) return "ONNX Runtime's .ort format. Give the .onnx file that it was made from";
    if (starts_with(bytes, 0, "ir_version:")) return "ONNX as text. Load it with the onnx package, and save an .onnx";
    return NULL;
}

static hx_status refuse_foreign(const char *description, hx_error *error) {
    return hx_fail(error, HX_BAD_FILE,
                   "this is %s, not a .pt2 file or an ONNX model. Make one from the PyTorch model:\n"
                   "    program = torch.export.export(model.eval(), example_inputs)\n"
                   "    torch.export.save(program, \"model.pt2\")",
                   description);
}

/* Reads the tensors that torch.save wrote in `entry`. A NULL entry has none. */
static hx_status read_pickled(const hx_zip *zip, hx_zip_entry *entry, hx_stored_list *out, hx_error *error) {
    if (!entry) return HX_OK;
    HX_TRY(hx_zip_read(zip, entry, error));
    return hx_read_saved_tensors(zip->owner, entry->contents, out, error);
}

/* Reads one tensor, which is followed by its parts, such as ".scale", if it is of a subclass. */
static hx_status read_lone_pickled(const hx_zip *zip, hx_zip_entry *entry, const char *name, hx_stored_list *out,
                                   hx_error *error) {
    size_t first = out->count;
    HX_TRY(read_pickled(zip, entry, out, error));
    if (out->count == first) return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: %s is no tensor", name);
    for (size_t i = first; i < out->count; i++) {
        hx_stored *stored = out->items[i];
        stored->name = i == first ? name : hx_arena_printf(&zip->owner->arena, "%.900s%s", name, stored->name);
        if (!stored->name) return hx_fail_memory(error);
    }
    return HX_OK;
}

static void describe_raw(hx_schema_reader *reader, hx_unpacked *owner, const hx_json *meta, hx_stored *stored) {
    hx_declared declared = {0};
    hx_schema_tensor(reader, meta, &declared);
    if (declared.unsupported && !declared.sizes) {
        stored->problem = "is of a kind of tensor that is not supported";
        return;
    }
    stored->type = (hx_type){declared.dtype, {declared.rank}};
    for (int axis = 0; axis < declared.rank; axis++) {
        stored->type.shape.dims[axis] = declared.sizes[axis].number;
        stored->layout.strides[axis] = declared.strides[axis].number;
    }
    stored->layout.offset = declared.offset.number;
    hx_float8 float8 = hx_schema_float8(hx_json_member(meta, "dtype"));
    if (!float8)
        hx_stored_check(stored);
    else if (reader->status == HX_OK)
        reader->status = hx_widen_float8(owner, float8, stored, reader->error);
}

static hx_status read_payload(const hx_zip *zip, const char *folder, const hx_json *payload, hx_stored_list *out,
                              hx_error *error) {
    hx_schema_reader reader = {&zip->owner->arena, HX_OK, error};
    const char *name = payload->key;
    const hx_json *meta = hx_json_member(payload, "tensor_meta");
    if (!meta) return HX_OK; /* a custom object */
    const char *file = hx_json_text(hx_json_member(payload, "path_name"));
    hx_zip_entry *entry = hx_zip_find(zip, "data/%s/%s", folder, file);
    if (!entry) return hx_fail(error, HX_BAD_FILE, "the archive is corrupt: it lacks %s, the data of %s", file, name);
    HX_TRY(hx_zip_read(zip, entry, error));

    if (hx_json_int(hx_json_member(payload, "use_pickle"))) return read_lone_pickled(zip, entry, name, out, error);

    hx_stored *stored = HX_NEW(reader.arena, hx_stored, 1);
    if (!stored) return hx_fail_memory(error);
    stored->storage = entry;
    describe_raw(&reader, zip->owner, meta, stored);
    HX_TRY(reader.status);
    stored->name = name;
    return HX_PUSH(reader.arena, out, stored) ? HX_OK : hx_fail_memory(error);
}

static hx_status read_folder(const hx_zip *zip, const char *folder, const char *model, hx_stored_list *out,
                             hx_error *error) {
    hx_zip_entry *index = hx_zip_find(zip, "data/%s/%s_%s_config.json", folder, model, folder);
    if (!index) return read_pickled(zip, hx_zip_find(zip, "data/%s/%s.pt", folder, model), out, error);
    HX_TRY(hx_zip_read_within(zip, index, HX_MAX_JSON_BYTES, error));
    hx_schema_reader reader = {&zip->owner->arena, HX_OK, error};
    const hx_json *root = hx_schema_parse(&reader, reader.arena, index->contents.data, index->contents.size);
    const hx_json *payloads = hx_schema_member(&reader, root, "config", HX_JSON_OBJECT);
    for (size_t i = 0; reader.status == HX_OK && i < payloads->count; i++)
        reader.status = read_payload(zip, folder, &payloads->items[i], out, error);
    return reader.status;
}

/* Reads the example inputs. They are optional and may hold arbitrary objects, so an unreadable sample is dropped. */
static hx_status read_sample(const hx_zip *zip, hx_zip_entry *entry, hx_stored_list *out, hx_error *error) {
    if (!entry) return HX_OK;
    HX_TRY(hx_zip_read(zip, entry, error));
    hx_status status = hx_read_saved_tensors(zip->owner, entry->contents, out, NULL);
    if (status != HX_OK) out->count = 0;
    return status == HX_NO_MEMORY ? hx_fail_memory(error) : HX_OK;
}

static hx_status read_flat_tensors(const hx_zip *zip, hx_archive *out, hx_error *error) {
    HX_TRY(read_pickled(zip, hx_zip_find(zip, "serialized_state_dict.pt"), &out->weights, error));
    HX_TRY(read_pickled(zip, hx_zip_find(zip, "serialized_constants.pt"), &out->weights, error));
    return read_sample(zip, hx_zip_find(zip, "serialized_example_inputs.pt"), &out->sample, error);
}

static hx_status read_foldered_tensors(const hx_zip *zip, const hx_zip_entry *graph, hx_archive *out, hx_error *error) {
    hx_zip_entry *order = hx_zip_find(zip, "byteorder");
    if (order) HX_TRY(hx_zip_read(zip, order, error));
    if (order && starts_with(order->contents, 0, "big"))
        return hx_fail(error, HX_UNSUPPORTED, "it was saved on a big-endian machine; export it on a little-endian one");
    const char *file = graph->name + strlen("models/");
    const char *model = hx_arena_text(&zip->owner->arena, file, strlen(file) - strlen(".json"));
    if (!model) return hx_fail_memory(error);
    HX_TRY(read_folder(zip, "weights", model, &out->weights, error));
    HX_TRY(read_folder(zip, "constants", model, &out->weights, error));
    return read_sample(zip, hx_zip_find(zip, "data/sample_inputs/%s.pt", model), &out->sample, error);
}

static hx_status check_lone_program(const hx_zip *zip, hx_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < zip->entry_count; i++) count += hx_glob_match("models/*.json", zip->entries[i].name);
    if (count <= 1) return HX_OK;
    return hx_fail(error, HX_UNSUPPORTED,
                   "the archive holds %zu programs; save each with torch.export.save, and pass them as METHOD=FILE",
                   count);
}

/* Refuses a graph with too many nodes before parsing it, by counting the "target" key that each node has once. */
static hx_status check_node_count(hx_span json, hx_error *error) {
    static const char key[] = "\"target\":";
    size_t count = 0;
    for (const uint8_t *at = json.data; (at = memmem(at, json.size - (size_t)(at - json.data), key, strlen(key))); at++)
        if (++count > HX_MAX_NODES)
            return hx_fail(error, HX_UNSUPPORTED, "the graph is over the limit of %d nodes; export the model in parts",
                           HX_MAX_NODES);
    return HX_OK;
}

hx_status hx_archive_open(hx_blob *file, hx_arena *lasting, hx_archive *out, hx_error *error) {
    *out = (hx_archive){.unpacked.arena.host = lasting->host};
    hx_span bytes = {file->data, file->size, file};
    if (!hx_looks_like_zip(bytes)) {
        const char *stand_in = describe_stand_in(bytes);
        return stand_in ? hx_fail(error, HX_BAD_FILE, "this is %s", stand_in)
                        : refuse_foreign(describe_foreign_bytes(bytes), error);
    }
    hx_zip zip;
    HX_TRY(hx_zip_open(&out->unpacked, bytes, &zip, error));
    hx_zip_entry *flat = hx_zip_find(&zip, "serialized_exported_program.json");
    hx_zip_entry *graph = flat ? flat : find_matching(&zip, "models/*.json");
    if (!graph && find_matching(&zip, "*.onnx"))
        return hx_fail(error, HX_BAD_FILE, "this is a zip archive that holds an ONNX model. Unpack it first");
    if (!graph) return refuse_foreign(describe_foreign_zip(&zip), error);
    HX_TRY(check_lone_program(&zip, error));
    HX_TRY(hx_zip_read_within(&zip, graph, HX_MAX_JSON_BYTES, error));
    HX_TRY(check_node_count(graph->contents, error));
    HX_TRY(hx_read_exported(graph->contents, &out->unpacked.arena, lasting, &out->exported, error));
    return flat ? read_flat_tensors(&zip, out, error) : read_foldered_tensors(&zip, graph, out, error);
}
