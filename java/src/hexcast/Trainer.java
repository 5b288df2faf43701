package hexcast;

import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** Trains its session's parameters in place, so the session's "forward" method uses them at once. */
public final class Trainer extends Resource {
    private final Session session;
    private final List<TensorInfo> inputs;
    private final Ports ports;

    Trainer(long trainer, Session session) {
        super(trainer, Native::destroyTrainer, session, null);
        this.session = session;
        inputs = TensorInfo.list(i -> Native.trainerInput(trainer, i));
        ports = new Ports(inputs, Collections.emptyList());
    }

    /** What one batch holds: the model's inputs, and then "target" unless the loss is the model's own. */
    public List<Tensor> getInputs() { return ports.inputs; }

    public Tensor input(int index) { return ports.inputs.get(index); }

    public Tensor input(String name) { return input(TensorInfo.indexOf("input", name, inputs)); }

    /** Gives the batch's loss, and adds its gradients to those accumulated since the last step. */
    public double backward() { return backward(0, null); }

    /**
     * For a short batch, `rows` is the number of real rows, and the others must be copies of real rows. 0 means a full
     * batch. `cancellation` may be null. A batch that fails or is cancelled changes nothing.
     */
    public double backward(long rows, Cancellation cancellation) {
        return session.use(this, cancellation, trainer -> {
            session.cachedFor = null;
            ports.fillTable();
            return Native.backward(trainer, ports.table, rows, ports.buffers);
        });
    }

    /** Updates the parameters by the mean of the accumulated gradients, and gives their norm before clipping. */
    public double step() {
        return session.use(this, null, trainer -> {
            session.cachedFor = null;
            return Native.step(trainer);
        });
    }

    public long getStepCount() { return session.use(this, null, Native::stepCount); }

    /** Writes the session's variables and the optimizer's state, after a step. The file appears whole or not at all. */
    public void saveCheckpoint(String path) {
        session.use(this, null, trainer -> {
            Native.saveCheckpoint(trainer, Native.terminated(Objects.requireNonNull(path)));
            return null;
        });
    }

    /** Resumes exactly from a checkpoint of the same model and optimizer. Any other file is refused. */
    public void loadCheckpoint(String path) {
        session.change(this, null,
                       trainer -> Native.loadCheckpoint(trainer, Native.terminated(Objects.requireNonNull(path))));
    }
}
