package hexcast;

import java.util.ArrayList;
import java.util.List;

/**
 * Cancels the calls that it is passed to, from any thread. It stays cancelled, so it does not matter whether the call
 * has started yet. Make a new one for each piece of work.
 */
public final class Cancellation {
    private final List<Long> sessions = new ArrayList<>(); // those that are in a call with this object
    private boolean isCancelled;

    /** Returns at once, without waiting for the calls to end. */
    public synchronized void cancel() {
        isCancelled = true;
        for (long session : sessions) Native.setCancelled(session, true);
    }

    public synchronized boolean isCancelled() { return isCancelled; }

    synchronized void attach(long session) {
        sessions.add(session);
        if (isCancelled) Native.setCancelled(session, true);
    }

    synchronized void detach(long session) {
        sessions.remove(Long.valueOf(session));
        if (isCancelled) Native.setCancelled(session, false);
    }
}
