package hexcast;

import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;

/**
 * Counts the users of a C object, and destroys it after the last. The users are its Java owner, until that is closed
 * or collected, each call in progress, and each handle that was made from it. So C objects die in the order that C
 * requires, whatever the order in Java.
 *
 * <p>java.lang.ref.Cleaner would watch the owners, but Android has it only from API 33.
 */
final class Handle extends PhantomReference<Object> {
    private static final ReferenceQueue<Object> COLLECTED = new ReferenceQueue<>();
    /** The handles whose owners still count. A phantom reference is queued only if it is itself reachable. */
    private static final Set<Handle> OWNED = ConcurrentHashMap.newKeySet();

    static {
        Thread cleaner = new Thread(Handle::disownCollected, "hexcast-cleaner");
        cleaner.setDaemon(true);
        cleaner.start();
    }

    final long pointer;
    private final LongConsumer destroy;
    private final Handle parent;
    private final AtomicInteger users = new AtomicInteger(1);
    /** The buffer that the C object reads in place, if any. */
    private volatile Object memory;

    /** The caller must be a user of `parent`, unless that is null. `destroy` must not refer to the owner. */
    Handle(Object owner, long pointer, LongConsumer destroy, Handle parent, Object memory) {
        super(owner, COLLECTED);
        this.pointer = pointer;
        this.destroy = destroy;
        this.parent = parent;
        this.memory = memory;
        if (parent != null) parent.retain();
        OWNED.add(this);
    }

    private static void disownCollected() {
        for (;;) {
            try {
                ((Handle)COLLECTED.remove()).disown();
            } catch (InterruptedException ignored) {
                // The thread lasts as long as the process.
            }
        }
    }

    /** Adds a user, unless the C object has been destroyed. */
    boolean retain() {
        for (int count; (count = users.get()) > 0;)
            if (users.compareAndSet(count, count + 1)) return true;
        return false;
    }

    void release() {
        if (users.decrementAndGet() > 0) return;
        destroy.accept(pointer);
        memory = null;
        if (parent != null) parent.release();
    }

    /** Ends the owner's use. Only the first call has an effect. */
    void disown() {
        if (OWNED.remove(this)) release();
    }
}
