//! Damages good input in seeded ways. `FUZZ_ROUNDS=100 tests/run fuzz` goes on for a hundred times as long.

use std::process::Command;
use std::time::{Duration, Instant};

use super::story::noise;
use super::succeed;

const MEMORY_CAP: u64 = 1 << 30;
const TIME_CAP: Duration = Duration::from_secs(20);

const NUMBERS: [&str; 12] = [
    "0",
    "-1",
    "1e308",
    "1e-9",
    "NaN",
    "255",
    "65536",
    "4294967295",
    "4294967296",
    "2305843009213693951",
    "9223372036854775807",
    "18446744073709551615",
];
const PIECES: [&[u8]; 12] = [
    b"\0",
    b"\n",
    b"\"",
    b"[[[[[[[[",
    b"}",
    b",",
    b") R (",
    b"\x1b[2J",
    "\u{65e5}".as_bytes(),
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\x1f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        ((noise(self.0) + 1.0) / 2.0 * limit as f64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// With one to three edits.
    pub fn damaged(&mut self, good: &[u8]) -> Vec<u8> {
        let mut bytes = good.to_vec();
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len());
            let some = at..bytes.len().min(at + 1 + self.below(24));
            let one = at..bytes.len().min(at + 1);
            let (old, new) = match self.below(10) {
                0 | 1 => (one, vec![self.below(256) as u8]),
                2 => (some, Vec::new()),
                3 => (at..at, bytes[some].repeat(1 + self.below(40))),
                4 | 5 => (one, self.pick(&PIECES).to_vec()),
                _ => {
                    let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
                    let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                    (start..start + digits, self.pick(&NUMBERS).as_bytes().to_vec())
                }
            };
            bytes.splice(old, new);
        }
        bytes
    }
}

/// Starts the calling test again under a cap on memory, and there runs each case of what `prepare` returns.
pub fn fuzz<Case: FnMut(&mut Dice)>(cases: u64, prepare: impl FnOnce() -> Case) {
    if std::env::var_os("FUZZ_IS_CAPPED").is_none() {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut capped = Command::new("prlimit");
        capped.arg(format!("--data={MEMORY_CAP}")).arg(std::env::current_exe().unwrap());
        let printed = succeed(capped.args(["--exact", &test, "--nocapture"]).env("FUZZ_IS_CAPPED", "1"));
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let (rounds, mut case) = (std::env::var("FUZZ_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap()), prepare());
    let mut fails = |&number: &u64| {
        let began = Instant::now();
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(&mut Dice(number << 16))));
        result.is_err() || began.elapsed() > TIME_CAP
    };
    let failed: Vec<_> = (0..cases * rounds).filter(&mut fails).collect();
    assert!(failed.is_empty(), "cases {failed:?} failed or took too long");
}
