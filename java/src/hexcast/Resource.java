package hexcast;

import java.util.function.LongConsumer;

/**
 * An object that holds native memory. It may be closed at any time, from any thread, more than once, and before the
 * objects that were made from it, which go on working. If it is never closed, it is freed once it has been collected.
 */
public abstract class Resource implements AutoCloseable {
    final Handle handle;
    private volatile boolean isClosed;

    Resource(long pointer, LongConsumer destroy, Resource parent, Object memory) {
        handle = new Handle(this, pointer, destroy, parent == null ? null : parent.handle, memory);
    }

    /** Gives the C object, which lives until the matching {@link #release}. */
    final long acquire() {
        // Reading the field after retaining keeps this object from being collected in between.
        boolean isRetained = handle.retain();
        if (!isClosed && isRetained) return handle.pointer;
        if (isRetained) release();
        throw new IllegalStateException("this " + getClass().getSimpleName() + " is closed");
    }

    final void release() { handle.release(); }

    /**
     * Makes later calls throw IllegalStateException. It neither cancels a call in progress nor waits for it: the memory
     * is freed once no call and no other object needs it.
     */
    @Override
    public final void close() {
        isClosed = true;
        handle.disown();
    }
}
