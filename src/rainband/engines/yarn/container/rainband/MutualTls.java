package rainband;

import java.io.IOException;
import java.net.Socket;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.util.Map;
import java.util.Objects;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLPeerUnverifiedException;
import javax.net.ssl.SSLServerSocket;
import javax.net.ssl.SSLSocket;
import org.apache.storm.security.auth.ITransportPlugin;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.thrift.TProcessor;
import org.apache.storm.thrift.server.TServer;
import org.apache.storm.thrift.server.TThreadPoolServer;
import org.apache.storm.thrift.transport.TServerSocket;
import org.apache.storm.thrift.transport.TSocket;
import org.apache.storm.thrift.transport.TTransport;
import org.apache.storm.thrift.transport.TTransportException;

/**
 * Thrift over TLS, for clients with a certificate only. It replaces the plain transport on the
 * ordinary ports of Nimbus, a Supervisor or the DRPC server, so no other way in remains.
 *
 * <p>Before 2.8.7, Storm's own TlsTransportPlugin is unusable. It follows setNeedClientAuth with
 * setWantClientAuth, which admits clients that show no certificate, and it fails on Java 17.
 */
public class MutualTls implements ITransportPlugin {
    /** For the DRPC server, for which Storm has no such setting. */
    private static final int IDLE_MILLIS = 600_000;

    private static TlsKeys keys;
    private static SSLContext context;

    private ThriftConnectionType type;
    private Map<String, Object> conf;

    @Override
    public void prepare(ThriftConnectionType type, Map<String, Object> conf) {
        this.type = type;
        this.conf = conf;
    }

    @Override
    public int getPort() {
        return type.getPort(conf);
    }

    @Override
    public TServer getServer(TProcessor processor) throws IOException, TTransportException {
        var socket = (SSLServerSocket)
            context().getServerSocketFactory().createServerSocket(getPort());
        socket.setNeedClientAuth(true);
        var listener = new TServerSocket.ServerSocketTransportArgs()
            .serverSocket(socket)
            .clientTimeout(Objects.requireNonNullElse(type.getSocketTimeOut(conf), IDLE_MILLIS));
        return new TThreadPoolServer(
            new TThreadPoolServer.Args(new TServerSocket(listener)).processor(processor));
    }

    @Override
    public TTransport connect(TTransport plain, String host, String asUser)
            throws IOException, TTransportException {
        plain.open();
        Socket socket = ((TSocket) plain).getSocket();
        var secure = (SSLSocket)
            context().getSocketFactory().createSocket(socket, host, socket.getPort(), true);
        // All of a cluster's daemons share one certificate, a stricter check than a host name.
        if (!secure.getSession().getPeerCertificates()[0].equals(keys.certificate())) {
            throw new SSLPeerUnverifiedException(host + " is not part of this cluster");
        }
        return new TSocket(secure);
    }

    private SSLContext context() throws IOException {
        synchronized (MutualTls.class) {
            try {
                if (context == null) {
                    keys = TlsKeys.read(Path.of((String) conf.get(Daemon.KEYS_FOLDER)));
                    context = keys.context();
                }
            } catch (GeneralSecurityException error) {
                throw new IOException(error);
            }
            return context;
        }
    }
}
