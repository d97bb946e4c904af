import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import io.debezium.engine.format.JsonByteArray;
import java.util.List;
import java.util.Map;
import java.util.Properties;

/**
 * Drains a slot at Debezium's quickest: large batches, nothing stored, offsets in memory. Takes a loopback
 * port, the number of changes and the slot, and prints changes per second. The slot "json" is serialised,
 * without schemas, and any other is not.
 */
public class CountChanges<T> implements DebeziumEngine.ChangeConsumer<T> {
    private final long expected;
    private long counted;
    private long startNanos;

    CountChanges(long expected) {
        this.expected = expected;
    }

    @Override
    public void handleBatch(
            List<T> batch,
            DebeziumEngine.RecordCommitter<T> committer)
            throws InterruptedException {
        if (counted == 0) {
            startNanos = System.nanoTime();
        }
        counted += batch.size();
        if (counted >= expected) {
            System.out.println(counted * 1e9 / (System.nanoTime() - startNanos));
            Runtime.getRuntime().halt(0);
        }
        if (!batch.isEmpty()) {
            committer.markProcessed(batch.get(batch.size() - 1));
        }
        committer.markBatchFinished();
    }

    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.putAll(Map.of(
                "connector.class", "io.debezium.connector.postgresql.PostgresConnector",
                "database.hostname", "127.0.0.1",
                "database.port", arguments[0],
                "database.user", "postgres",
                "database.dbname", "run",
                "database.sslmode", "disable",
                "plugin.name", "pgoutput",
                "slot.name", arguments[2],
                "publication.name", "peers",
                "publication.autocreate.mode", "disabled"));
        settings.putAll(Map.of(
                "name", "peer",
                "topic.prefix", "peer",
                "offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
                "snapshot.mode", "no_data",
                "tombstones.on.delete", "false",
                "max.batch.size", "8192",
                "max.queue.size", "32768",
                "poll.interval.ms", "10",
                "converter.schemas.enable", "false"));
        long expected = Long.parseLong(arguments[1]);
        if (arguments[2].equals("json")) {
            run(DebeziumEngine.create(JsonByteArray.class), settings, expected);
        } else {
            run(DebeziumEngine.create(ChangeEventFormat.of(Connect.class)), settings, expected);
        }
    }

    static <T> void run(DebeziumEngine.Builder<T> engine, Properties settings, long expected) {
        engine.using(settings)
                .notifying(new CountChanges<T>(expected))
                .using((DebeziumEngine.CompletionCallback) (succeeded, message, error) -> {
                    System.err.println(message);
                    Runtime.getRuntime().halt(1);
                })
                .build()
                .run();
    }
}
