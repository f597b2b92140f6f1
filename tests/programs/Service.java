import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.security.MessageDigest;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;

/** Service NAME ONSET: a pool of three that hashes for 6 s, and from ONSET on meets the named trouble. */
public final class Service {
    private Service() {}

    public static void main(String[] arguments) throws Exception {
        long began = System.currentTimeMillis();
        long onset = began + (long) (Double.parseDouble(arguments[1]) * 1000);
        System.out.printf(java.util.Locale.ROOT, "onset %.3f%n", onset / 1e3);
        var permit = new Semaphore(1);
        var tokens = new ArrayBlockingQueue<Integer>(1);
        var silent = new ServerSocket(0, 8, InetAddress.getLoopbackAddress());
        var pool = Executors.newFixedThreadPool(3);
        for (int worker = 0; worker < 3; worker++) {
            pool.submit(() -> {
                var digest = MessageDigest.getInstance("MD5");
                var block = new byte[1 << 20];
                while (true) {
                    String trouble = System.currentTimeMillis() < onset ? "" : arguments[0];
                    if (trouble.equals("semaphore")) permit.acquire();
                    if (trouble.equals("rate-limit")) tokens.take();
                    if (trouble.equals("silent-peer")) new Socket(silent.getInetAddress(), silent.getLocalPort()).getInputStream().read();
                    digest.update(block);
                    if (trouble.equals("semaphore")) permit.release();
                }
            });
        }
        while (System.currentTimeMillis() < began + 6000) {
            Thread.sleep(System.currentTimeMillis() < onset ? 200 : 20);
            tokens.offer(0);
        }
        System.exit(0);
    }
}
