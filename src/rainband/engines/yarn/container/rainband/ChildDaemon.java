package rainband;

import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Files;
import java.time.Instant;
import java.util.Map;

/**
 * Nimbus, the DRPC server or the UI. They run in the master's container, so that one that dies
 * comes back at the same address, and Nimbus still has the topologies' code.
 */
class ChildDaemon {
    private static final int RESTART_DELAY_SECS = 5, ERROR_LENGTH = 2000, PROBE_MILLIS = 1000;

    final String role;
    private final InetSocketAddress address;
    private final ProcessBuilder builder;
    private final File errors;
    private Process process;
    private Instant restartAt = Instant.MIN;
    private int answeredProbes;

    ChildDaemon(
            String role, InetSocketAddress address, int heapMb, Map<String, String> environment) {
        this.role = role;
        this.address = address;
        errors = new File(System.getenv("LOGS"), role + ".err");
        builder = new ProcessBuilder("sh", "parcel/start.sh", role)
            .redirectErrorStream(true)
            .redirectOutput(errors);
        builder.environment().putAll(environment);
        builder.environment().put("HEAP_MB", String.valueOf(heapMb));
    }

    /** Starts or restarts the process as needed. Returns why it has just died, or else null. */
    String supervise() throws IOException {
        if (process == null && Instant.now().isAfter(restartAt)) {
            process = builder.start();
        } else if (process != null && !process.isAlive()) {
            String output = new String(Files.readAllBytes(errors.toPath()));
            String cause = role + " ended with status " + process.exitValue() + ". "
                + output.substring(Math.max(0, output.length() - ERROR_LENGTH));
            process = null;
            answeredProbes = 0;
            restartAt = Instant.now().plusSeconds(RESTART_DELAY_SECS);
            return cause;
        }
        if (!isReady()) {
            answeredProbes = process != null && isListening() ? answeredProbes + 1 : 0;
        }
        return null;
    }

    /** One probe is not enough, since Nimbus opens its port for a moment to check it is free. */
    boolean isReady() {
        return answeredProbes >= 2;
    }

    void stop() throws InterruptedException {
        if (process != null) {
            process.destroyForcibly().waitFor();
        }
    }

    private boolean isListening() {
        try (Socket socket = new Socket()) {
            socket.connect(address, PROBE_MILLIS);
            return true;
        } catch (IOException notYet) {
            return false;
        }
    }
}
