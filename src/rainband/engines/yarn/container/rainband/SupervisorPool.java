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

/** Keeps the wanted number of Supervisor containers running. */
class SupervisorPool {
    private static final int RETRY_DELAY_SECS = 3, STOP_SECS = 30, POLL_MILLIS = 200;

    private final AMRMClient<ContainerRequest> manager;
    private final NMClient nodes;
    private final Resource size;
    private final ContainerLaunchContext launch;
    private final List<ContainerRequest> requests = new ArrayList<>();
    /** Oldest first. */
    private final Map<ContainerId, Container> running = new LinkedHashMap<>();
    private final Set<ContainerId> stopping = new HashSet<>();
    private Instant nextRequestAt = Instant.MIN;

    SupervisorPool(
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

    /** Returns the number of containers that were told to stop and have not ended yet. */
    int stopping() {
        return stopping.size();
    }

    /** Also the master's heartbeat. Returns why a container has just been lost, or else null. */
    String reconcile(int wanted) throws IOException, YarnException {
        scaleTo(wanted);
        AllocateResponse response = manager.allocate(0);
        String loss = null;
        for (Container container : response.getAllocatedContainers()) {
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
        for (ContainerStatus ended : response.getCompletedContainersStatuses()) {
            stopping.remove(ended.getContainerId());
            if (running.remove(ended.getContainerId()) != null) {
                loss = "The Supervisor in " + ended.getContainerId() + " ended with status "
                    + ended.getExitStatus() + ". " + ended.getDiagnostics();
            }
        }
        if (loss != null) {
            nextRequestAt = Instant.now().plusSeconds(RETRY_DELAY_SECS);
        }
        return loss;
    }

    void stop() throws IOException, YarnException, InterruptedException {
        Instant deadline = Instant.now().plusSeconds(STOP_SECS);
        do {
            reconcile(0);
            Thread.sleep(POLL_MILLIS);
        } while (!stopping.isEmpty() && Instant.now().isBefore(deadline));
    }

    private void scaleTo(int wanted) {
        while (running.size() + requests.size() < wanted && Instant.now().isAfter(nextRequestAt)) {
            var request = new ContainerRequest(size, null, null, Priority.newInstance(1));
            requests.add(request);
            manager.addContainerRequest(request);
        }
        while (running.size() + requests.size() > wanted && !requests.isEmpty()) {
            manager.removeContainerRequest(requests.remove(0));
        }
        for (Container surplus : running.values().stream().skip(wanted).toList()) {
            running.remove(surplus.getId());
            stopping.add(surplus.getId());
            try {
                nodes.stopContainer(surplus.getId(), surplus.getNodeId());
            } catch (IOException | YarnException unreachable) {
                manager.releaseAssignedContainer(surplus.getId());
            }
        }
    }
}
