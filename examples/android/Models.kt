package example

import android.content.Context
import hexcast.Cancellation
import hexcast.GenerateOptions
import hexcast.Message
import hexcast.Program

fun Context.loadProgram(asset: String): Program =
    assets.openFd(asset).use { Program.load(it.parcelFileDescriptor.fd, it.startOffset, it.length) }

class Classifier(context: Context) : AutoCloseable {
    // The session keeps what it needs of the program, which may be closed at once.
    private val session = context.loadProgram("classifier.hxp").use { it.newSession() }
    private val call = session.newCall()

    fun classify(pixels: FloatArray): Int {
        call.input(0).set(pixels)
        call.run()
        return call.output(0).toFloatArray().withIndex().maxBy { it.value }.index
    }

    override fun close() = session.close()
}

class Chat(context: Context) : AutoCloseable {
    private val session = context.loadProgram("chat.hxp").use { it.newSession() }
    private val generator = session.use { it.newGenerator() }
    private val options = GenerateOptions().apply { maxTokens = 200 }
    private var messages = listOf<Message>()

    /** Call it off the main thread. A Stop button, or a coroutine's invokeOnCancellation, calls `stop.cancel()`. */
    fun ask(question: String, stop: Cancellation, show: (String) -> Unit) {
        val asked = messages + Message.user(question)
        val reply = generator.chat(asked, options, stop) { show(it) }
        messages = asked + Message.assistant(reply.text)
    }

    override fun close() = generator.close()
}
