package rainband;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URI;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.URL;

/**
 * The cluster's owner-only folder on HDFS, through which the client and the master communicate, so
 * that the master listens on no port. While HDFS is unreachable, the cluster stays as it is.
 */
class ClusterFolder {
    private final ObjectMapper json = new ObjectMapper();
    private final Path folder, parcel;
    private final FileSystem files;
    private JsonNode desiredState;
    private Object published;

    ClusterFolder(String url, Configuration conf) throws IOException {
        folder = new Path(URI.create(url));
        parcel = new Path(folder, "parcel.tar");
        files = folder.getFileSystem(conf);
        desiredState = readDesiredState();
    }

    /** A container's local resources. Nodes cache Storm, but keep the keys only while we run. */
    Map<String, LocalResource> archives(String stormUrl) throws IOException {
        return Map.of(
            "storm", archive(new Path(URI.create(stormUrl)), LocalResourceVisibility.PRIVATE),
            "parcel", archive(parcel, LocalResourceVisibility.APPLICATION));
    }

    JsonNode desiredState() {
        try {
            desiredState = readDesiredState();
        } catch (IOException error) {
            System.out.println("Could not read the desired state: " + error);
        }
        return desiredState;
    }

    void publish(Object status) {
        if (status.equals(published)) {
            return;
        }
        try {
            try (OutputStream output = files.create(new Path(folder, "status.json"))) {
                output.write(json.writeValueAsBytes(status));
            }
            published = status;
        } catch (IOException error) {
            System.out.println("Could not write the status: " + error);
        }
    }

    void remove() throws IOException {
        files.delete(folder, true);
    }

    private JsonNode readDesiredState() throws IOException {
        try (InputStream input = files.open(new Path(folder, "wishes.json"))) {
            return json.readValue(input, JsonNode.class);
        }
    }

    private LocalResource archive(Path path, LocalResourceVisibility visibility)
            throws IOException {
        FileStatus file = files.getFileStatus(path);
        return LocalResource.newInstance(
            URL.fromPath(path), LocalResourceType.ARCHIVE, visibility,
            file.getLen(), file.getModificationTime());
    }
}
