//! `planted BEHAVIOUR THREADS ONSET`: workers that compute for 6 s, and from the onset on behave as named.

use std::hint::black_box;
use std::sync::{Mutex, RwLock, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

fn compute(milliseconds: u64) {
    black_box((0..milliseconds * 500_000).fold(black_box(1u64), |x, i| black_box(x.wrapping_mul(31).wrapping_add(i))));
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let (behaviour, threads, onset): (_, usize, f64) =
        (arguments[1].as_str(), arguments[2].parse().unwrap(), arguments[3].parse().unwrap());
    println!("onset {}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() + onset);
    let began = Instant::now();
    let (is_over, is_troubled) = (|| began.elapsed().as_secs() >= 6, || began.elapsed().as_secs_f64() >= onset);
    let (mutex, table, (feed, queue)) = (Mutex::new(()), RwLock::new(()), mpsc::sync_channel(4));
    let queue = Mutex::new(queue);
    let work = |number: usize| {
        while !is_over() {
            match behaviour {
                "mutex" if is_troubled() => mutex.lock().map(|_held| compute(5)).unwrap(),
                "rwlock" if is_troubled() => table.write().map(|_held| compute(8)).unwrap(),
                "rwlock" => table.read().map(|_held| compute(1)).unwrap(),
                "sleep" if is_troubled() => sleep(Duration::from_millis(12)),
                "exit" if is_troubled() && number > 0 => return,
                "slow-feeder" | "feeder" => queue.lock().unwrap().recv().map_or((), |()| ()),
                _ => {}
            }
            compute(2);
        }
    };
    thread::scope(|scope| {
        for number in 0..threads {
            thread::Builder::new().name(format!("crunch{number}")).spawn_scoped(scope, move || work(number)).unwrap();
        }
        while behaviour.ends_with("feeder") && !is_over() {
            if behaviour == "slow-feeder" && is_troubled() {
                sleep(Duration::from_millis(10));
            }
            if feed.try_send(()).is_err() {
                sleep(Duration::from_micros(300));
            }
        }
        drop(feed);
    });
}
