package hexcast;

/** Receives text as it is generated, on the thread that generates it. */
@FunctionalInterface
public interface TextListener {
    /** `text` is whole characters, and never empty. An exception ends the generation, and reaches its caller. */
    void onText(String text);
}
