package hexcast;

/** How tokens are chosen. An option that is null takes its value from the model's generation config. */
public final class GenerateOptions {
    public Integer maxTokens;
    /** 0 always takes the likeliest token. */
    public Double temperature;
    /** 0 is no limit. */
    public Integer topK;
    /** 1 is no limit. */
    public Double topP;
    /** The least probability, as a share of the greatest. 0 is no limit. */
    public Double minP;
    /** 1 is none. */
    public Double repetitionPenalty;
    /** The same seed gives the same text. With null, each call has a new one. */
    public Integer seed;
    /** For speech: a code such as "de". With null, the language is detected. */
    public String language;
    /** For speech: write English, whatever the language spoken. */
    public boolean translates;

    Generation generate(long generator, byte[] text, int[] roles, int[] ends, Callbacks callbacks) {
        return Native.generate(generator, text, roles, ends, (int)Native.option("maxTokens", maxTokens, false),
                               (int)Native.option("topK", topK, true), Native.option("temperature", temperature, true),
                               Native.option("topP", topP, false), Native.option("minP", minP, true),
                               Native.option("repetitionPenalty", repetitionPenalty, false),
                               (int)Native.option("seed", seed, true), translates, Native.terminated(language),
                               callbacks);
    }
}
