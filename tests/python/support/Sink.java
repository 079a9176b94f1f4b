import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedReader;
import java.io.FileReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Properties;
import java.util.function.Consumer;

/**
 * Runs Debezium connectors one after another, so that they share the start of one JVM.
 *
 * <p>A line on stdin names a properties file, and starts a connector. The next line stops it, and is answered with a
 * line on stdout. The property sink.destination is a URL or a folder. The process ends if a connector fails.
 */
public class Sink {
    public static void main(String[] arguments) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (String file = commands.readLine(); file != null; file = commands.readLine()) {
            var properties = new Properties();
            properties.load(new FileReader(file));
            var engine = engine(properties);
            var thread = new Thread(engine);
            thread.start();
            commands.readLine();
            engine.close();
            thread.join();
            System.out.println("stopped");
        }
        System.exit(0);
    }

    static DebeziumEngine<ChangeEvent<String, String>> engine(Properties properties) {
        var destination = properties.getProperty("sink.destination");
        var sink = destination.startsWith("http://") ? poster(URI.create(destination)) : appender(Path.of(destination));
        DebeziumEngine.CompletionCallback haltOnFailure = (success, message, error) -> {
            if (!success) {
                new IllegalStateException(message, error).printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        };
        return DebeziumEngine.create(Json.class).using(properties).using(haltOnFailure).notifying((events, committer) -> {
            for (var event : events) {
                if (event.value() != null) {
                    sink.accept(event);
                }
                committer.markProcessed(event);
            }
            committer.markBatchFinished();
        }).build();
    }

    /** Posts each value, as Debezium Server's HTTP sink does. */
    static Consumer<ChangeEvent<String, String>> poster(URI url) {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(url).header("content-type", "application/json");
        return event -> {
            var post = request.POST(HttpRequest.BodyPublishers.ofString(event.value())).build();
            var response = client.sendAsync(post, HttpResponse.BodyHandlers.ofString()).join();
            if (response.statusCode() != 200) {
                throw new IllegalStateException(response.body());
            }
        };
    }

    /** Appends each value to its topic's file, as a line. */
    static Consumer<ChangeEvent<String, String>> appender(Path folder) {
        return event -> {
            var file = folder.resolve(event.destination() + ".json");
            try {
                Files.writeString(file, event.value() + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        };
    }
}
