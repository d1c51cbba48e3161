package rainband;

import java.io.IOException;
import java.net.BindException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A container's block of ports. YARN allots none, and a worker's port looks free while its slot is
 * idle. So a container holds the first port of its block, unused, to keep other containers away.
 */
record PortBlock(int first) {
    // Below the ports that Linux gives to outgoing connections.
    private static final int LOWEST = 20_000, HIGHEST = 29_999, BLOCK = 50;
    private static Socket held;

    static PortBlock reserve() throws IOException {
        for (int first = LOWEST; first < HIGHEST; first += BLOCK) {
            held = new Socket();
            try {
                held.bind(new InetSocketAddress(first));
                for (int port = first + 1; port < first + BLOCK; port++) {
                    new ServerSocket(port).close();
                }
                return new PortBlock(first);
            } catch (BindException taken) {
                held.close();
            }
        }
        throw new BindException("The node has no free ports from " + LOWEST + " to " + HIGHEST);
    }

    /** The Thrift port of Nimbus or of a Supervisor. */
    int thrift() {
        return first + 1;
    }

    int drpc() {
        return first + 2;
    }

    int drpcInvocations() {
        return first + 3;
    }

    int ui() {
        return first + 4;
    }

    List<Integer> slots(int count) {
        return IntStream.range(0, count).mapToObj(slot -> first + 10 + slot).toList();
    }
}
