package hexcast;

import java.util.Arrays;

/** What C calls during one generation. */
final class Callbacks {
    private final SampleSource source;
    private final Cancellation cancellation;
    private final TextListener listener;

    Callbacks(SampleSource source, Cancellation cancellation, TextListener listener) {
        this.source = source;
        this.cancellation = cancellation;
        this.listener = listener;
    }

    void onText(byte[] text) {
        if (listener != null) listener.onText(Native.decode(text));
    }

    /** Gives fewer than `capacity` samples only at the end, or null if cancelled. A live source may take 30 seconds. */
    float[] read(int capacity) {
        float[] samples = new float[capacity];
        for (int filled = 0; filled < capacity;) {
            if (cancellation != null && cancellation.isCancelled()) return null;
            int room = capacity - filled, count = source.read(samples, filled, room);
            if (count == 0) return Arrays.copyOf(samples, filled);
            if (count < 0 || count > room)
                throw new HexcastException(Status.BAD_ARGUMENT, "read gave " + count + ", not from 0 to " + room);
            filled += count;
        }
        return samples;
    }
}
