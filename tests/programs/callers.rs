//! `twice` and `once` give `shared` work in the ratio 2:1, on a second thread.

use std::hint::black_box;

#[inline(never)]
fn shared(rounds: u64) -> f64 {
    let mut x = black_box(0.5);
    for _ in 0..rounds {
        x = x * 0.999_999 + 1e-6;
    }
    x
}

#[inline(never)]
fn twice() -> f64 {
    shared(black_box(40_000_000)) + 2.0
}

#[inline(never)]
fn once() -> f64 {
    shared(black_box(20_000_000)) + 1.0
}

fn main() {
    std::thread::spawn(|| (0..30).map(|_| black_box(twice()) + black_box(once())).sum::<f64>()).join().unwrap();
}
