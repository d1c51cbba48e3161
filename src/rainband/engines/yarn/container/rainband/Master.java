package rainband;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * The application master. Until the cluster has first been whole, any loss ends it, since the
 * cause is likely to be in how it was launched. After that, what is lost is replaced.
 */
public class Master {
    private static final String HOST = System.getenv("NM_HOST");
    private static final ContainerId CONTAINER =
        ContainerId.fromString(System.getenv("CONTAINER_ID"));
    private static final int TURN_MILLIS = 1000, SUPERVISOR_HEAP_MB = 256;

    private final JsonNode plan = new ObjectMapper().readTree(new File("parcel/master.json"));
    private final AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
    private final Root root = new Root(text("zookeeper"), text("root"));
    private final Ports ports = Ports.reserve();
    private final List<Child> children = new ArrayList<>();
    private final Folder folder;
    private Supervisors supervisors;
    private boolean wasWhole;
    private String lastLoss;

    public static void main(String[] args) {
        try {
            new Master().run();
            System.exit(0);
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);  // The clients' threads would keep it alive.
        }
    }

    private Master() throws IOException {
        YarnConfiguration conf = new YarnConfiguration();
        // By default it would wait for minutes on a node that is gone.
        conf.setLong(YarnConfiguration.CLIENT_NM_CONNECT_MAX_WAIT_MS, 15_000);
        folder = new Folder(text("folder"), conf);
        manager.init(conf);
        manager.start();
    }

    private void run() throws Exception {
        Resource largest =
            manager.registerApplicationMaster(HOST, -1, "").getMaximumResourceCapability();
        try {
            start(largest);
            serve();
        } catch (Exception error) {
            if (wasWhole) {
                throw error;  // YARN starts another master.
            }
            error.printStackTrace();
            end(FinalApplicationStatus.FAILED, error.getMessage());
            return;
        }
        end(FinalApplicationStatus.SUCCEEDED, "It was shut down.");
    }

    private void start(Resource largest) throws Exception {
        Resource size = Resource.newInstance(plan.get("memory").asInt(), plan.get("cores").asInt());
        if (size.getMemorySize() > largest.getMemorySize()
                || size.getVirtualCores() > largest.getVirtualCores()) {
            throw new IOException("The queue's largest container is " + largest + ".");
        }
        root.makeEmpty();

        Map<String, String> environment = new HashMap<>();
        environment.put("MASTER_HOST", HOST);
        environment.put("MASTER_PORTS", String.valueOf(ports.first()));
        Map<String, Integer> listeners =
            Map.of("nimbus", ports.thrift(), "drpc", ports.drpc(), "ui", ports.ui());
        plan.get("heaps").fieldNames().forEachRemaining(role -> children.add(new Child(
            role, new InetSocketAddress(HOST, listeners.get(role)),
            plan.get("heaps").get(role).asInt(), environment)));

        environment.put("HEAP_MB", String.valueOf(SUPERVISOR_HEAP_MB));
        supervisors = new Supervisors(manager, size, ContainerLaunchContext.newInstance(
            folder.archives(text("storm")), environment, List.of(text("command")),
            null, null, null));
    }

    private void serve() throws Exception {
        for (JsonNode wishes; !(wishes = folder.wishes()).path("stop").asBoolean(); ) {
            int wanted = wishes.get("supervisors").asInt();
            for (Child child : children) {
                note(child.tend(), isVital(child));
            }
            note(supervisors.tend(wanted), true);
            report(wanted);
            Thread.sleep(TURN_MILLIS);
        }
    }

    private void note(String loss, boolean isVital) throws IOException {
        if (loss != null) {
            if (isVital && !wasWhole) {
                throw new IOException(loss);
            }
            System.out.println(Instant.now() + " " + loss);
            lastLoss = loss;
        }
    }

    private void report(int wanted) throws Exception {
        List<String> joined = root.supervisors();
        List<Map<String, Object>> containers = supervisors.running().stream()
            .map(each -> Map.<String, Object>of(
                "container", each.getId().toString(),
                "host", each.getNodeId().getHost(),
                "ready", joined.contains(each.getId().toString())))
            .toList();
        boolean isWhole = children.stream().allMatch(each -> each.isReady() || !isVital(each))
            && containers.stream().filter(each -> (boolean) each.get("ready")).count() == wanted
            && supervisors.leaving() == 0;
        wasWhole |= isWhole;

        Map<String, Object> status = new HashMap<>();
        status.put("container", CONTAINER.toString());
        status.put("attempt", CONTAINER.getApplicationAttemptId().getAttemptId());
        status.put("whole", isWhole);
        status.put("wanted", wanted);
        status.put("supervisors", containers);
        status.put("loss", lastLoss);
        boolean hasTls = plan.get("tls").asBoolean();
        status.put("storm", (hasTls ? "tls://" : "") + HOST + ":" + ports.thrift());
        if (children.stream().anyMatch(each -> each.role.equals("ui") && each.isReady())) {
            status.put("ui", (hasTls ? "https://" : "http://") + HOST + ":" + ports.ui());
        }
        folder.publish(status);
    }

    /** Storm's processes go first, or they would write to ZooKeeper again. */
    private void end(FinalApplicationStatus outcome, String reason) throws Exception {
        for (Child child : children) {
            child.stop();
        }
        try {
            if (supervisors != null) {
                supervisors.stop();
            }
            root.remove();
            folder.remove();
        } finally {
            manager.unregisterApplicationMaster(outcome, reason, "");
        }
    }

    private static boolean isVital(Child child) {
        return !child.role.equals("ui");
    }

    private String text(String key) {
        return plan.get(key).asText();
    }
}
