import hexcast.*;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.logging.Logger;

/** Text and speech, with the toy models of tests/python/generators.py, whose tokens are bytes. */
final class Generating {
    /** JNI's modified UTF-8 would encode both the NUL and the emoji otherwise. */
    static final String PROMPT = "A\0\u00e9\ud83d\ude00";

    private Generating() {}

    static GenerateOptions greedy() {
        GenerateOptions options = new GenerateOptions();
        options.maxTokens = 20;
        options.temperature = 0.0;
        return options;
    }

    static String expected() { return new String(Checks.bytes("greedy.txt"), StandardCharsets.UTF_8); }

    private static String textOf(int[] tokens) {
        byte[] bytes = new byte[tokens.length];
        for (int i = 0; i < bytes.length; i++) bytes[i] = (byte)tokens[i];
        return new String(bytes, StandardCharsets.UTF_8);
    }

    public static void streamsPyTorchsText() {
        Session session = Program.load("speller.hxp").newSession();
        Generator generator = session.newGenerator();
        List<String> pieces = new ArrayList<>();
        Generation result = generator.generate(PROMPT, greedy(), pieces::add);
        Checks.equal(PROMPT, textOf(result.getPromptTokens()));
        Checks.equal(expected(), result.getText());
        Checks.equal(List.of(expected().split("")), pieces);
        Checks.equal(Generation.Stop.MAX_TOKENS, result.getStop());

        Checks.equal(1, generator.generate(PROMPT, greedy()).getPrefilled());
        session.newGenerator().generate("Another text", greedy());
        Checks.equal(expected(), generator.generate(PROMPT, greedy()).getText());
        session.resetState();
        Checks.equal(expected(), generator.generate(PROMPT, greedy()).getText());
        Checks.fails(Status.BAD_INPUT, "empty", () -> generator.generate("", greedy()));
    }

    public static void chatsAndWarns() {
        Generator generator = Program.load("speller.hxp").newSession().newGenerator();
        List<Message> chat =
            List.of(Message.system("s"), Message.user("\u00e9"), Message.assistant(""), Message.user("u"));
        Checks.equal(new int[] {'s', 256, 257, 0xc3, 0xa9, 256, 256, 257, 'u', 256},
                     generator.chat(chat, greedy()).getPromptTokens());
        Checks.fails(HexcastException.class, "", () -> generator.chat(List.of(), greedy()));

        List<String> warnings = new ArrayList<>();
        Logger logger = Logger.getLogger("hexcast");
        logger.setFilter(record -> !warnings.add(record.getMessage()));
        Checks.equal(Generation.Stop.CONTEXT_FULL, generator.generate("A", new GenerateOptions()).getStop());
        Checks.check(warnings.size() == 1 && warnings.get(0).contains("is full"), logger + " got " + warnings);
    }

    /** This model writes only NUL and the bytes of one emoji, in any order. */
    public static void givesWholeCharacters() {
        Generator generator = Program.load("emoji.hxp").newSession().newGenerator();
        GenerateOptions options = new GenerateOptions();
        options.temperature = 1000.0;
        options.maxTokens = 70;
        StringBuilder all = new StringBuilder();
        for (options.seed = 0; options.seed < 60; options.seed++) {
            StringBuilder streamed = new StringBuilder();
            Generation result = generator.generate("A", options, streamed::append);
            Checks.equal(textOf(result.getTokens()), result.getText());
            Checks.equal(result.getText(), streamed.toString());
            Checks.equal(result.getText(), generator.generate("A", options).getText());
            all.append(streamed);
        }
        Checks.check(all.indexOf("\ud83d\ude00") >= 0 && all.indexOf("\0") >= 0, all);
        options.temperature = -1.0;
        Checks.fails(Status.BAD_ARGUMENT, "temperature", () -> generator.generate("A", options));
    }

    public static void isCancelled() {
        Session session = Program.load("speller.hxp").newSession();
        Generator generator = session.newGenerator();
        Cancellation cancellation = new Cancellation();
        StringBuilder text = new StringBuilder();
        Generation result = generator.generate(PROMPT, greedy(), cancellation, piece -> {
            if (text.append(piece).length() == 5) Checks.join(Checks.start(cancellation::cancel));
        });
        Checks.equal(Generation.Stop.CANCELLED, result.getStop());
        Checks.equal(expected().substring(0, 5), result.getText());
        Checks.equal("", generator.generate(PROMPT, greedy(), cancellation, null).getText());
        Checks.equal(1, generator.generate(PROMPT, greedy()).getPrefilled()); // the cache was kept

        Checks.fails(ArithmeticException.class, "mine",
                     () -> generator.generate(PROMPT, greedy(), piece -> { throw new ArithmeticException("mine"); }));
        Checks.fails(IllegalStateException.class, "callback",
                     () -> generator.generate(PROMPT, greedy(), piece -> session.resetState()));
        Checks.equal(expected(), generator.generate(PROMPT, greedy()).getText());
    }

    public static void transcribes() {
        Generator generator = Program.load("listener.hxp").newSession().newGenerator();
        GenerateOptions options = new GenerateOptions();
        Checks.equal(8000, generator.getSampleRate());
        SampleSource whole = SampleSource.of(Checks.floats("beeps"));
        StringBuilder streamed = new StringBuilder();
        SampleSource inPieces = (samples, offset, count) -> whole.read(samples, offset, Math.min(count, 999));
        Generation result = generator.transcribe(inPieces, options, streamed::append);
        Checks.equal("a".repeat(20), result.getText());
        Checks.equal(result.getText(), streamed.toString());
        Checks.equal("de", result.getLanguage());

        Cancellation cancellation = new Cancellation();
        SampleSource endless = (samples, offset, count) -> {
            cancellation.cancel();
            return 1;
        };
        Checks.equal(Generation.Stop.CANCELLED, generator.transcribe(endless, options, cancellation, null).getStop());
        Checks.fails(Status.BAD_ARGUMENT, "read gave", () -> generator.transcribe((a, b, count) -> count + 1, options));
        Checks.fails(Status.BAD_ARGUMENT, "speech", () -> generator.generate("A", options));
    }
}
