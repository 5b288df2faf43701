package hexcast;

import java.util.List;

/**
 * A method of a session, with a tensor for each input and output. Make it once. Then set the inputs, run it and read
 * the outputs, any number of times, from one thread at a time. It needs no closing.
 */
public final class Call {
    private final Session session;
    private final Method method;
    private final Ports ports;

    Call(Session session, Method method) {
        this.session = session;
        this.method = method;
        ports = new Ports(method.getInputs(), method.getOutputs());
    }

    public Method getMethod() { return method; }

    public List<Tensor> getInputs() { return ports.inputs; }

    public List<Tensor> getOutputs() { return ports.outputs; }

    public Tensor input(int index) { return ports.inputs.get(index); }

    public Tensor input(String name) { return input(TensorInfo.indexOf("input", name, method.getInputs())); }

    public Tensor output(int index) { return ports.outputs.get(index); }

    public Tensor output(String name) { return output(TensorInfo.indexOf("output", name, method.getOutputs())); }

    public void run() { run(null); }

    /**
     * Fails with {@link Status#CANCELLED} before the next kernel or NPU partition once `cancellation` is cancelled. A
     * method that changes state finishes if it has started, so the state is never left half written.
     */
    public void run(Cancellation cancellation) {
        session.change(session, cancellation, pointer -> {
            ports.fillTable();
            Native.run(pointer, method.index, ports.table, ports.inputs.size(), ports.buffers);
            ports.readLengths();
        });
    }
}
