package hexcast;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/**
 * One copy of a program's state and working memory. Its calls, trainers and generators take turns, so give each thread
 * a session of its own to run them side by side.
 */
public final class Session extends Resource {
    private final Program program;
    private final ReentrantLock lock = new ReentrantLock();
    /** The handle of the generator whose tokens the KV cache holds, or null. Guarded by the lock. */
    Handle cachedFor;

    Session(long session, Program program) {
        super(session, Native::destroySession, program, null);
        this.program = program;
    }

    /** Calls `action` with the C object of `user`, which is this session or was made from it, under the lock. */
    <T> T use(Resource user, Cancellation cancellation, LongFunction<T> action) {
        if (lock.isHeldByCurrentThread())
            throw new IllegalStateException("a callback cannot use the session that called it: use another session");
        long pointer = user.acquire();
        lock.lock();
        try {
            if (cancellation != null) cancellation.attach(handle.pointer);
            return action.apply(pointer);
        } finally {
            if (cancellation != null) cancellation.detach(handle.pointer);
            lock.unlock();
            user.release();
        }
    }

    /** Like {@link #use}, for an action that may change the session's variables. */
    void change(Resource user, Cancellation cancellation, LongConsumer action) {
        use(user, cancellation, pointer -> {
            cachedFor = null;
            action.accept(pointer);
            return null;
        });
    }

    public Program getProgram() { return program; }

    /** A call of the program's only method, or else of "forward". */
    public Call newCall() { return program.getMethods().size() == 1 ? newCall(0) : newCall("forward"); }

    public Call newCall(int method) { return new Call(this, program.getMethods().get(method)); }

    public Call newCall(String method) { return new Call(this, program.getMethod(method)); }

    /** Starts the model's random numbers again, from this seed. A new session's seed is 0. */
    public void setSeed(long seed) { change(this, null, session -> Native.setSeed(session, seed)); }

    /** Returns all state to its saved values, and starts the random numbers again. Trainable parameters keep theirs. */
    public void resetState() { change(this, null, Native::resetState); }

    /** A copy of a piece of state, or of a trainable parameter. */
    public Tensor getVariable(String name) {
        List<TensorInfo> variables = program.getVariables();
        Tensor copy = new Tensor(variables.get(TensorInfo.indexOf("variable", name, variables)), true);
        return use(this, null, session -> {
            Native.copyVariable(session, Native.terminated(name), copy.getBuffer(), false);
            return copy;
        });
    }

    /** Copies a tensor that {@link #getVariable} gave, of this session or another, into the variable of its name. */
    public void setVariable(Tensor value) {
        byte[] name = Native.terminated(value.getInfo().getName());
        ByteBuffer buffer = value.getBuffer();
        change(this, null, session -> Native.copyVariable(session, name, buffer, true));
    }

    /** Writes all the variables as a .safetensors file, under PyTorch's names. It appears whole or not at all. */
    public void saveVariables(String path) {
        use(this, null, session -> {
            Native.saveVariables(session, Native.terminated(Objects.requireNonNull(path)));
            return null;
        });
    }

    /** Reads a file that holds all the variables, as {@link #saveVariables} and `hexcast train` write it. */
    public void loadVariables(String path) {
        change(this, null, session -> Native.loadVariables(session, Native.terminated(Objects.requireNonNull(path))));
    }

    public Trainer newTrainer() { return newTrainer(new TrainOptions()); }

    /** For a program that was compiled with --train. */
    public Trainer newTrainer(TrainOptions options) {
        return use(this, null, session -> new Trainer(options.createTrainer(session), this));
    }

    /** For a program that `hexcast from-pretrained` compiled. */
    public Generator newGenerator() {
        return use(this, null, session -> new Generator(Native.createGenerator(session), this));
    }
}
