//! The host's kernels beside tuned baselines, and experiments beside their theory.

use std::hint::black_box;
use std::time::Instant;

use crate::support::*;

/// The best rate of a few tries, in billions a second, with every core doing `amount` of `work`.
fn on_all_cores<T: Send>(amount: f64, state: impl Fn() -> T, work: impl Fn(&mut T) + Sync) -> f64 {
    let mut states: Vec<_> = (0..std::thread::available_parallelism().unwrap().get()).map(|_| state()).collect();
    let (all, work) = (amount * states.len() as f64, &work);
    let mut once = || {
        let began = Instant::now();
        std::thread::scope(|scope| states.iter_mut().for_each(|state| drop(scope.spawn(move || work(state)))));
        all / began.elapsed().as_secs_f64() / 1e9
    };
    (0..10).map(|_| once()).fold(0.0, f64::max)
}

pub fn measure() {
    let metric = |profile: &str, name: &str| {
        let report = Sandbox::new().record(&format!("run {profile} --device host"));
        report["points"].list().iter().map(|point| point["metrics"][name].number()).collect::<Vec<_>>()
    };
    let matmul = on_all_cores(2e9, || ndarray::Array2::<f32>::ones((1000, 1000)), |a| drop(black_box(a.dot(a))));
    let ours = metric("peak-flops", "gflops")[0];
    println!(
        "peak-flops: {ours:.0} GFLOP/s, {:.0}% of the matrix-multiply library's {matmul:.0}",
        100.0 * ours / matmul
    );
    let memcpy = on_all_cores(
        256e6,
        || [1u8, 2].map(|fill| vec![fill; 128_000_000]),
        |[to, from]| black_box(to).copy_from_slice(from),
    );
    let ours =
        metric("group-size --set n=5e7 --set transfers=false --set groups=all --set group_size=256", "gb_per_s")[0];
    println!("vector add: {ours:.1} GB/s, {:.0}% of memcpy's {memcpy:.1}", 100.0 * ours / memcpy);
    println!(
        "round-robin: {:.3?}, against 0.909 and 0.948",
        metric("round-robin --set quantum=1ms,10ms", "useful_share")
    );
}
