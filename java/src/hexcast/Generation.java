package hexcast;

/** The result of generating or transcribing. */
public final class Generation {
    /** Why the text ends. END means that the model ended it. */
    public enum Stop { END, MAX_TOKENS, CONTEXT_FULL, CANCELLED }

    private final String text, language;
    private final int[] tokens, promptTokens;
    private final Stop stop;
    private final int droppedMessages, prefilled, decoded;
    private final double prefillMs, decodeMs;

    /** Called from C. */
    Generation(byte[] text, int[] tokens, int[] promptTokens, int stop, byte[] language, int droppedMessages,
               int prefilled, int decoded, double prefillMs, double decodeMs) {
        this.text = Native.decode(text);
        this.tokens = tokens;
        this.promptTokens = promptTokens;
        this.stop = Stop.values()[stop];
        this.language = Native.decode(language);
        this.droppedMessages = droppedMessages;
        this.prefilled = prefilled;
        this.decoded = decoded;
        this.prefillMs = prefillMs;
        this.decodeMs = decodeMs;
    }

    /** The new text, without the prompt or special tokens. */
    public String getText() { return text; }

    public int[] getTokens() { return tokens.clone(); }

    public int[] getPromptTokens() { return promptTokens.clone(); }

    public Stop getStop() { return stop; }

    /** For speech, the language that was given or detected. Otherwise null. */
    public String getLanguage() { return language; }

    /** How many of a chat's oldest messages were left out, to fit the context. */
    public int getDroppedMessages() { return droppedMessages; }

    /** How many of the prompt's tokens were not yet in the KV cache. */
    public int getPrefilled() { return prefilled; }

    /** The steps after the first new token. */
    public int getDecoded() { return decoded; }

    public double getPrefillMs() { return prefillMs; }

    public double getDecodeMs() { return decodeMs; }

    @Override
    public String toString() {
        return text;
    }
}
