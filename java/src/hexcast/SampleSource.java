package hexcast;

import java.nio.FloatBuffer;

/** A recording, in mono from -1 to 1, at the generator's sample rate. */
@FunctionalInterface
public interface SampleSource {
    /**
     * Reads up to `count` samples, waiting for at least one, and gives how many it read, or 0 at the end. An exception
     * ends the transcription, and reaches its caller.
     */
    int read(float[] samples, int offset, int count);

    /** A source that gives these samples once. */
    static SampleSource of(float[] recording) {
        FloatBuffer rest = FloatBuffer.wrap(recording);
        return (samples, offset, count) -> {
            int taken = Math.min(count, rest.remaining());
            rest.get(samples, offset, taken);
            return taken;
        };
    }
}
