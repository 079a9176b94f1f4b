import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Properties;

/** Runs Debezium with the given properties, and posts each value to a URL as Debezium Server's HTTP sink does. */
public class Sink {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(arguments[1])).header("content-type", "application/json");
        DebeziumEngine.create(Json.class).using(properties).notifying((events, committer) -> {
            for (var event : events) {
                if (event.value() != null) {
                    var post = request.POST(HttpRequest.BodyPublishers.ofString(event.value())).build();
                    var response = client.sendAsync(post, HttpResponse.BodyHandlers.ofString()).join();
                    if (response.statusCode() != 200) {
                        throw new IllegalStateException(response.body());
                    }
                }
                committer.markProcessed(event);
            }
            committer.markBatchFinished();
        }).build().run();
    }
}
