package hexcast;

/** A failure, with the C library's status and its message, which names the cause and the fix. */
public final class HexcastException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final Status status;

    HexcastException(Status status, String message) {
        super(message);
        this.status = status;
    }

    /** Called from C. */
    HexcastException(int status, byte[] message) { this(Status.values()[status], Native.decode(message)); }

    public Status getStatus() { return status; }
}
