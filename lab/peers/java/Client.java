import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import okhttp3.Headers;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.RequestBody;
import okhttp3.Response;

/** The JDK's HttpClient, and OkHttp as on Android. The line protocol is described in lab/clients/peers.py. */
public class Client {
    record Answer(int status, byte[] body) {}

    interface Connection {
        Answer send(String method, String url, byte[] body, String[] headers) throws Exception;

        /** The JDK's client cannot be closed before Java 21. */
        default void close() {}
    }

    static Connection jdk(SSLContext context, String alpn) {
        var version = alpn.equals("h2") ? HttpClient.Version.HTTP_2 : HttpClient.Version.HTTP_1_1;
        var client = HttpClient.newBuilder().sslContext(context).version(version).build();
        return (method, url, body, headers) -> {
            var request = HttpRequest.newBuilder(URI.create(url));
            if (body.length > 0) request.method(method, HttpRequest.BodyPublishers.ofByteArray(body));
            if (headers.length > 0) request.headers(headers);
            var response = client.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
            return new Answer(response.statusCode(), response.body());
        };
    }

    static Connection okHttp(SSLContext context, X509TrustManager trust, int pingSeconds) {
        var client = new OkHttpClient.Builder()
                .sslSocketFactory(context.getSocketFactory(), trust)
                .pingInterval(pingSeconds, TimeUnit.SECONDS)
                .readTimeout(1, TimeUnit.MINUTES)
                .build();
        return new Connection() {
            public Answer send(String method, String url, byte[] body, String[] headers) throws Exception {
                var content = body.length > 0 ? RequestBody.create(null, body) : null;
                var request = new Request.Builder().url(url).headers(Headers.of(headers)).method(method, content);
                try (Response response = client.newCall(request.build()).execute()) {
                    return new Answer(response.code(), response.body().bytes());
                }
            }

            public void close() {
                client.connectionPool().evictAll();
            }
        };
    }

    static X509TrustManager labTrust() throws Exception {
        var store = KeyStore.getInstance("PKCS12");
        store.load(null, null);
        try (var file = new FileInputStream(System.getenv("SSL_CERT_FILE"))) {
            store.setCertificateEntry("lab", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        var factory = TrustManagerFactory.getInstance("PKIX");
        factory.init(store);
        return (X509TrustManager) factory.getTrustManagers()[0];
    }

    static void answer(Connection connection, String[] fields) {
        Answer answer;
        try {
            var headers = Arrays.copyOfRange(fields, 7, fields.length);
            answer = connection.send(fields[4], fields[5], Base64.getDecoder().decode(fields[6]), headers);
        } catch (Exception error) {
            answer = new Answer(0, error.toString().getBytes());
        }
        var body = Base64.getEncoder().encodeToString(answer.body());
        System.out.println(String.join("\t", fields[0], Integer.toString(answer.status()), body));
    }

    public static void main(String[] arguments) throws Exception {
        var trust = labTrust();
        var context = SSLContext.getInstance("TLS");
        context.init(null, new X509TrustManager[] {trust}, null);
        ExecutorService workers = Executors.newCachedThreadPool();
        Map<String, Connection> connections = new HashMap<>();
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var fields = line.split("\t", -1);
            var connection = connections.computeIfAbsent(fields[1], key -> fields[2].equals("okhttp")
                    ? okHttp(context, trust, Integer.parseInt(fields[3]))
                    : jdk(context, fields[2]));
            if (fields[4].equals("CLOSE")) connection.close();
            else workers.execute(() -> answer(connection, fields));
        }
    }
}
