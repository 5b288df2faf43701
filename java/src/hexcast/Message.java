package hexcast;

import java.util.Objects;

/** One message of a chat. Special tokens that are spelled in it stay text. */
public final class Message {
    public enum Role { SYSTEM, USER, ASSISTANT }

    private final Role role;
    private final String text;

    public Message(Role role, String text) {
        this.role = Objects.requireNonNull(role);
        this.text = Objects.requireNonNull(text);
    }

    public static Message system(String text) { return new Message(Role.SYSTEM, text); }

    public static Message user(String text) { return new Message(Role.USER, text); }

    public static Message assistant(String text) { return new Message(Role.ASSISTANT, text); }

    public Role getRole() { return role; }

    public String getText() { return text; }
}
