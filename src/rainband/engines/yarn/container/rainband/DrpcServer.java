package rainband;

import java.util.Map;
import org.apache.storm.daemon.drpc.DRPC;
import org.apache.storm.daemon.drpc.DRPCThrift;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.DistributedRPCInvocations;
import org.apache.storm.metric.StormMetricsRegistry;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.security.auth.ThriftServer;
import org.apache.storm.utils.Utils;

/** Storm's own DRPC service on its two Thrift ports. Its usual launcher is in storm-webapp. */
public class DrpcServer {
    public static void main(String[] args) {
        Map<String, Object> conf = Utils.readStormConfig();
        DRPCThrift service = new DRPCThrift(new DRPC(new StormMetricsRegistry(), conf));
        ThriftServer forWorkers = new ThriftServer(
            conf, new DistributedRPCInvocations.Processor<>(service),
            ThriftConnectionType.DRPC_INVOCATIONS);
        new Thread(forWorkers::serve).start();
        new ThriftServer(conf, new DistributedRPC.Processor<>(service), ThriftConnectionType.DRPC)
            .serve();
    }
}
