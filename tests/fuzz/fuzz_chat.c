/* A chat template's description, and a conversation with one message on each line. */
#include "hexcast/tokenizer.h"
#include "support/text.h"

enum { MOST_MESSAGES = 8 };

static const char TOKENIZER[] = "{\"added_tokens\": [{\"content\": \"<s>\", \"special\": true}], \"model\": {\"type\": "
                                "\"BPE\", \"unk_token\": \"?\", \"vocab\": {\"?\": 0, \"a\": 1}, \"merges\": []}}";

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_part(data, size, capacity, seed);
}

/* An even number of messages starts with a system message. */
static size_t read_messages(hx_slice text, hx_chat_message *messages) {
    size_t count = 0;
    for (; text.size && count < MOST_MESSAGES; count++) {
        size_t length = fuzz_json_part((const uint8_t *)text.data, text.size).size;
        messages[count] = (hx_chat_message){HX_CHAT_SYSTEM, text.data, length};
        text = hx_slice_from(text, length);
    }
    for (size_t i = 1 - count % 2; i < count; i++)
        messages[i].role = (count - i) % 2 ? HX_CHAT_USER : HX_CHAT_ASSISTANT;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const hx_host *host = fuzz_begin(4 << 20);
    hx_slice json = fuzz_json_part(data, size);
    hx_chat_message messages[MOST_MESSAGES];
    size_t count = read_messages(fuzz_text_part(data, size), messages);
    hx_error error = {0};
    hx_tokenizer *tokenizer;
    hx_chat_template *chat = NULL;
    hx_tokens tokens = {0};
    fuzz_require(hx_tokenizer_create(TOKENIZER, strlen(TOKENIZER), host, &tokenizer, &error) == HX_OK, error.message);
    if (fuzz_succeeded(hx_chat_template_create(json.data, json.size, host, &chat, &error), &error))
        fuzz_succeeded(hx_tokenizer_encode_chat(tokenizer, chat, messages, count, &tokens, &error), &error);
    hx_tokens_release(tokenizer, &tokens);
    hx_chat_template_destroy(chat);
    hx_tokenizer_destroy(tokenizer);
    fuzz_end();
    return 0;
}
