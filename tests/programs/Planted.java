import java.io.RandomAccessFile;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.locks.ReentrantLock;

/** Planted BEHAVIOUR THREADS ONSET: workers that compute for 6 s, and from ONSET on behave as named. */
public final class Planted {
    private static final Object MONITOR = new Object();
    private static final ReentrantLock LOCK = new ReentrantLock(true);
    private static final long BEGAN = System.nanoTime();
    private static volatile double sink;
    private static volatile boolean over;

    private Planted() {}

    private static double elapsed() {
        return (System.nanoTime() - BEGAN) / 1e9;
    }

    private static void compute(int rounds) {
        double x = 1;
        for (int i = 0; i < rounds * 200_000; i++) x = Math.sqrt(x + i);
        sink = x;
    }

    private static void misbehave(String behaviour, int number) throws Exception {
        switch (behaviour) {
            case "monitor" -> {
                synchronized (MONITOR) {
                    compute(20);
                }
            }
            case "lock" -> {
                LOCK.lock();
                compute(20);
                LOCK.unlock();
            }
            case "sleep" -> Thread.sleep(15);
            case "straggler" -> compute(number == 0 ? 12 : 0);
            case "disk" -> {
                try (var file = new RandomAccessFile("data-" + number, "rws")) {
                    for (int i = 0; i < 40; i++) file.write(new byte[4096]);
                }
            }
            default -> {}
        }
    }

    public static void main(String[] arguments) {
        String behaviour = arguments[0];
        int threads = Integer.parseInt(arguments[1]);
        double onset = Double.parseDouble(arguments[2]);
        System.out.println("onset " + java.math.BigDecimal.valueOf(System.currentTimeMillis() / 1e3 + onset - elapsed()).toPlainString());
        var barrier = new CyclicBarrier(threads, () -> over = elapsed() > 6);
        for (int i = 0; i < threads; i++) {
            int number = i;
            Runnable work = () -> {
                try {
                    while (!over) {
                        compute(1);
                        if (elapsed() >= onset) misbehave(behaviour, number);
                        if (behaviour.equals("straggler")) barrier.await();
                        else over = elapsed() > 6;
                    }
                } catch (Exception error) {
                    throw new IllegalStateException(error);
                }
            };
            new Thread(work, "worker-" + i).start();
        }
    }
}
