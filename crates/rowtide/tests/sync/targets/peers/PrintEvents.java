import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Properties;

/** Prints what Debezium, at its defaults, would send to Kafka. Takes the loopback port of a PostgreSQL server. */
public class PrintEvents {
    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.putAll(Map.of(
                "name", "peer",
                "topic.prefix", "rowtide",
                "offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
                "connector.class", "io.debezium.connector.postgresql.PostgresConnector",
                "plugin.name", "pgoutput",
                "database.hostname", "127.0.0.1",
                "database.port", arguments[0],
                "database.user", "postgres",
                "database.dbname", "postgres",
                "schema.include.list", "public"));
        PrintStream output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        DebeziumEngine.create(Json.class)
                .using(settings)
                .notifying((ChangeEvent<String, String> event) -> output.printf(
                        "{\"topic\":\"%s\",\"key\":%s,\"value\":%s}%n", event.destination(), event.key(), event.value()))
                .using((DebeziumEngine.CompletionCallback) (succeeded, message, error) -> {
                    System.err.println(message);
                    Runtime.getRuntime().halt(1);
                })
                .build()
                .run();
    }
}
