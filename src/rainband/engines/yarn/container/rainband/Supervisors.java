package rainband;

import java.io.IOException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Keeps a wanted number of Supervisors' containers. */
class Supervisors {
    private static final int PAUSE_SECS = 3, STOP_SECS = 30, POLL_MILLIS = 200;

    private final AMRMClient<ContainerRequest> manager;
    private final NMClient nodes;
    private final Resource size;
    private final ContainerLaunchContext launch;
    private final List<ContainerRequest> requests = new ArrayList<>();
    /** Oldest first. */
    private final Map<ContainerId, Container> running = new LinkedHashMap<>();
    private final Set<ContainerId> leaving = new HashSet<>();
    private Instant mayAskAt = Instant.MIN;

    Supervisors(
            AMRMClient<ContainerRequest> manager, Resource size, ContainerLaunchContext launch) {
        this.manager = manager;
        this.size = size;
        this.launch = launch;
        nodes = NMClient.createNMClient();
        nodes.init(manager.getConfig());
        nodes.start();
    }

    Collection<Container> running() {
        return running.values();
    }

    /** How many were let go, and have not ended yet. */
    int leaving() {
        return leaving.size();
    }

    /** Also the master's heartbeat. Returns why a container has just been lost, or else null. */
    String tend(int wanted) throws IOException, YarnException {
        aimAt(wanted);
        AllocateResponse news = manager.allocate(0);
        String loss = null;
        for (Container container : news.getAllocatedContainers()) {
            if (requests.isEmpty()) {
                manager.releaseAssignedContainer(container.getId());
                continue;
            }
            manager.removeContainerRequest(requests.remove(0));
            try {
                nodes.startContainer(container, launch);
                running.put(container.getId(), container);
            } catch (IOException | YarnException error) {
                manager.releaseAssignedContainer(container.getId());
                loss = container.getNodeId() + " did not start a Supervisor. " + error.getMessage();
            }
        }
        for (ContainerStatus ended : news.getCompletedContainersStatuses()) {
            leaving.remove(ended.getContainerId());
            if (running.remove(ended.getContainerId()) != null) {
                loss = "The Supervisor in " + ended.getContainerId() + " ended with status "
                    + ended.getExitStatus() + ". " + ended.getDiagnostics();
            }
        }
        if (loss != null) {
            mayAskAt = Instant.now().plusSeconds(PAUSE_SECS);
        }
        return loss;
    }

    void stop() throws IOException, YarnException, InterruptedException {
        Instant deadline = Instant.now().plusSeconds(STOP_SECS);
        do {
            tend(0);
            Thread.sleep(POLL_MILLIS);
        } while (!leaving.isEmpty() && Instant.now().isBefore(deadline));
    }

    private void aimAt(int wanted) {
        while (running.size() + requests.size() < wanted && Instant.now().isAfter(mayAskAt)) {
            var request = new ContainerRequest(size, null, null, Priority.newInstance(1));
            requests.add(request);
            manager.addContainerRequest(request);
        }
        while (running.size() + requests.size() > wanted && !requests.isEmpty()) {
            manager.removeContainerRequest(requests.remove(0));
        }
        for (Container surplus : running.values().stream().skip(wanted).toList()) {
            running.remove(surplus.getId());
            leaving.add(surplus.getId());
            try {
                nodes.stopContainer(surplus.getId(), surplus.getNodeId());
            } catch (IOException | YarnException unreachable) {
                manager.releaseAssignedContainer(surplus.getId());
            }
        }
    }
}
