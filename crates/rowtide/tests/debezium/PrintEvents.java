import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;

/**
 * Runs Debezium with the settings in its arguments, each {@code name=value}, and prints each event as
 * a line of JSON once its offset is stored. On SIGTERM it stops in good order.
 */
public class PrintEvents {
    public static void main(String[] arguments) {
        Properties settings = new Properties();
        for (String argument : arguments) {
            String[] parts = argument.split("=", 2);
            settings.setProperty(parts[0], parts[1]);
        }
        DebeziumEngine<ChangeEvent<String, String>> engine = DebeziumEngine.create(Json.class)
                .using(settings)
                .notifying((events, committer) -> {
                    for (ChangeEvent<String, String> event : events) {
                        committer.markProcessed(event);
                    }
                    committer.markBatchFinished();
                    events.forEach(event -> System.out.println(event.value()));
                })
                .using((succeeded, message, error) -> {
                    if (!succeeded) {
                        System.err.println(message);
                        error.printStackTrace();
                        Runtime.getRuntime().halt(1);
                    }
                })
                .build();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                engine.close();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }));
        engine.run();
    }
}
