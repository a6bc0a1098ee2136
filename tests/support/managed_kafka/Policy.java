import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Confluent Cloud's limits, and more for the topics whose names hold "express" or "expiring". */
public class Policy implements CreateTopicPolicy, AlterConfigPolicy {
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        check(request.topic(), request.configs());
    }

    public void validate(AlterConfigPolicy.RequestMetadata request) {
        check(request.resource().name(), request.configs());
    }

    private static void check(String topic, Map<String, String> configs) {
        if (topic.startsWith("__")) return;
        if (topic.contains("express")) {
            for (String name : new String[] {"segment.bytes", "min.insync.replicas"}) {
                if (configs.containsKey(name)) throw new PolicyViolationException("A setting is read-only");
            }
        }
        within(configs, "segment.bytes", 52_428_800L, 1_073_741_824L);
        within(configs, "delete.retention.ms", 0, 60_566_400_000L);
        within(configs, "max.message.bytes", 0, 8_388_608L);
        if (topic.contains("expiring")) within(configs, "retention.ms", 0, 604_800_000L);
    }

    private static void within(Map<String, String> configs, String name, long least, long most) {
        String value = configs.get(name);
        if (value != null && (Long.parseLong(value) < least || Long.parseLong(value) > most)) {
            throw new PolicyViolationException("Config property '" + name + "' with value '" + value + "' is out of range");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
