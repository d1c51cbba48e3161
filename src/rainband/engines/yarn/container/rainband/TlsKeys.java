package rainband;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.PublicKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.Base64;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** The cluster's PEM files, in the forms that Java wants. */
record TlsKeys(KeyStore own, KeyStore trusted, Certificate certificate) {
    /** Java's key stores require a password. They are really protected by file permissions. */
    static final String PASSWORD = "not-a-secret";

    private static final Pattern KEY =
        Pattern.compile("-----BEGIN (RSA |EC )?PRIVATE KEY-----([^-]+)");
    private static final int INTEGER = 2, OCTETS = 4, SEQUENCE = 0x30;

    static TlsKeys read(Path folder) throws IOException, GeneralSecurityException {
        Certificate[] chain = certificates(folder.resolve("certificate.pem"));
        PrivateKey key = privateKey(folder.resolve("key.pem"), chain[0].getPublicKey());
        KeyStore own = emptyStore(), trusted = emptyStore();
        own.setKeyEntry("cluster", key, PASSWORD.toCharArray(), chain);
        for (Certificate authority : certificates(folder.resolve("ca.pem"))) {
            trusted.setCertificateEntry("authority" + trusted.size(), authority);
        }
        return new TlsKeys(own, trusted, chain[0]);
    }

    KeyStore ownCertificateOnly() throws IOException, GeneralSecurityException {
        KeyStore store = emptyStore();
        store.setCertificateEntry("cluster", certificate);
        return store;
    }

    SSLContext context() throws GeneralSecurityException {
        KeyManagerFactory keys = KeyManagerFactory.getInstance("SunX509");
        keys.init(own, PASSWORD.toCharArray());
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(trusted);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        return context;
    }

    /** Returns the path of a new, owner-only file. */
    static String save(KeyStore store) throws IOException, GeneralSecurityException {
        Path file = Files.createTempDirectory("keys").resolve("store.p12");
        try (OutputStream output = Files.newOutputStream(file)) {
            store.store(output, PASSWORD.toCharArray());
        }
        return file.toString();
    }

    private static KeyStore emptyStore() throws IOException, GeneralSecurityException {
        KeyStore store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        return store;
    }

    private static Certificate[] certificates(Path file)
            throws IOException, GeneralSecurityException {
        try (InputStream input = Files.newInputStream(file)) {
            CertificateFactory factory = CertificateFactory.getInstance("X.509");
            return factory.generateCertificates(input).toArray(Certificate[]::new);
        }
    }

    private static PrivateKey privateKey(Path file, PublicKey publicKey)
            throws IOException, GeneralSecurityException {
        Matcher pem = KEY.matcher(Files.readString(file));
        pem.find();
        byte[] key = Base64.getMimeDecoder().decode(pem.group(2));
        if (pem.group(1) != null) {
            // Java reads only PKCS #8, which is OpenSSL's older form after the algorithm's name.
            byte[] algorithm = der(SEQUENCE, contentOf(contentOf(publicKey.getEncoded())));
            key = der(SEQUENCE, der(INTEGER, new byte[] {0}), algorithm, der(OCTETS, key));
        }
        KeyFactory factory = KeyFactory.getInstance(publicKey.getAlgorithm());
        return factory.generatePrivate(new PKCS8EncodedKeySpec(key));
    }

    /** Returns the content of the first DER value. */
    private static byte[] contentOf(byte[] values) {
        ByteBuffer input = ByteBuffer.wrap(values).position(1);
        int prefix = input.get() & 0xff;
        int length =
            prefix == 0x82 ? input.getShort() : prefix == 0x81 ? input.get() & 0xff : prefix;
        byte[] content = new byte[length];
        input.get(content);
        return content;
    }

    private static byte[] der(int tag, byte[]... parts) {
        ByteArrayOutputStream content = new ByteArrayOutputStream();
        for (byte[] part : parts) {
            content.writeBytes(part);
        }
        int length = content.size();
        ByteArrayOutputStream value = new ByteArrayOutputStream();
        value.write(tag);
        if (length > 0xff) {
            value.write(0x82);
            value.write(length >> 8);
        } else if (length > 0x7f) {
            value.write(0x81);
        }
        value.write(length);
        value.writeBytes(content.toByteArray());
        return value.toByteArray();
    }
}
