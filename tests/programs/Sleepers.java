/** A thread that works, one that sleeps, and one that waits for a lock, for three seconds. */
public final class Sleepers {
    private Sleepers() {}

    private static void start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] arguments) throws InterruptedException {
        var lock = new java.util.concurrent.locks.ReentrantLock();
        lock.lock();
        start("worker", () -> {
            while (true) Thread.onSpinWait();
        });
        start("blocked", lock::lock);
        start("sleeper", () -> java.util.concurrent.locks.LockSupport.parkNanos(Long.MAX_VALUE / 4));
        Thread.sleep(3000);
    }
}
