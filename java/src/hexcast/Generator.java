package hexcast;

import java.io.ByteArrayOutputStream;
import java.util.List;
import java.util.Objects;

/**
 * Generates text with a language or speech model. It remembers which tokens are in the KV cache, so each turn of a chat
 * costs only its new tokens. A cancelled call returns the text so far, with {@link Generation.Stop#CANCELLED}. The
 * cancellation and the listener may be null.
 */
public final class Generator extends Resource {
    private final Session session;
    private final int sampleRate;

    Generator(long generator, Session session) {
        super(generator, Native::destroyGenerator, session, null);
        this.session = session;
        sampleRate = Native.sampleRate(generator);
    }

    /** The samples in a second that {@link #transcribe} takes, or 0 if the model reads text. */
    public int getSampleRate() { return sampleRate; }

    public Generation generate(String prompt, GenerateOptions options) { return generate(prompt, options, null); }

    public Generation generate(String prompt, GenerateOptions options, TextListener listener) {
        return generate(prompt, options, null, listener);
    }

    /** Continues a text, or with an encoder-decoder, answers it. */
    public Generation generate(String prompt, GenerateOptions options, Cancellation cancellation,
                               TextListener listener) {
        return run(Native.encode(prompt), null, null, null, options, cancellation, listener);
    }

    public Generation chat(List<Message> messages, GenerateOptions options) { return chat(messages, options, null); }

    public Generation chat(List<Message> messages, GenerateOptions options, TextListener listener) {
        return chat(messages, options, null, listener);
    }

    /**
     * Writes the assistant's next message. Pass the whole conversation each time: an optional system message, and then
     * the user's and the assistant's in turn, starting and ending with the user's.
     */
    public Generation chat(List<Message> messages, GenerateOptions options, Cancellation cancellation,
                           TextListener listener) {
        ByteArrayOutputStream texts = new ByteArrayOutputStream();
        int[] roles = new int[messages.size()], ends = new int[roles.length];
        for (int i = 0; i < roles.length; i++) {
            byte[] text = Native.encode(messages.get(i).getText());
            texts.write(text, 0, text.length);
            roles[i] = messages.get(i).getRole().ordinal();
            ends[i] = texts.size();
        }
        return run(texts.toByteArray(), roles, ends, null, options, cancellation, listener);
    }

    public Generation transcribe(SampleSource source, GenerateOptions options) {
        return transcribe(source, options, null);
    }

    public Generation transcribe(SampleSource source, GenerateOptions options, TextListener listener) {
        return transcribe(source, options, null, listener);
    }

    /** Transcribes a recording of any length, holding only one window of it in memory. */
    public Generation transcribe(SampleSource source, GenerateOptions options, Cancellation cancellation,
                                 TextListener listener) {
        return run(null, null, null, Objects.requireNonNull(source), options, cancellation, listener);
    }

    private Generation run(byte[] text, int[] roles, int[] ends, SampleSource source, GenerateOptions options,
                           Cancellation cancellation, TextListener listener) {
        return session.use(this, cancellation, generator -> {
            if (session.cachedFor != handle) Native.resetGenerator(generator);
            session.cachedFor = handle;
            return options.generate(generator, text, roles, ends, new Callbacks(source, cancellation, listener));
        });
    }
}
