//! Over SSH, and across many ranks.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use dropoff::model::{Id, Job, Metric, Mode, Rank, Wait};
use dropoff::record::Tape;

use crate::median;
use crate::support::hosts::Hosts;
use crate::support::pty::Terminal;
use crate::support::story::{Story, TICK, noise};
use crate::support::*;

pub fn link() {
    let (hosts, job) = (Hosts::start(Sandbox::new()), crate::observing::pool(1000, 32));
    let mut terminal = Terminal::open(hosts.sandbox.dropoff(&format!("ssh one -- watch -p {}", job.pid())), 160, 48);
    terminal.wait_for("LIVE");
    hosts.link.delay_ms.store(200, SeqCst);
    terminal.read_for(Duration::from_secs(5));
    let before = hosts.link.bytes.load(SeqCst);
    terminal.read_for(Duration::from_secs(64));
    println!(
        "1,000 threads, 32 active: {} B/s from the host, SSH's own included",
        (hosts.link.bytes.load(SeqCst) - before) / 64
    );
    let answer = |round: usize| {
        let (key, began) = (["?", "x"][round % 2], Instant::now());
        terminal.press(key);
        terminal.wait_until("the answer", |screen| screen.contains(" Keys ") == (key == "?"));
        (began.elapsed().as_secs_f64() * 1e3, terminal.read_for(Duration::from_millis(130))).0
    };
    let times: Vec<_> = (0..40).map(answer).collect();
    println!(
        "a key is answered in {:.1} ms, at worst {:.1}, with 200 ms of delay each way",
        median(times.clone()),
        times.into_iter().fold(0.0, f64::max)
    );
    terminal.press("q");
    terminal.finish();
}

pub fn ranks() {
    const RANKS: u32 = 1024;
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    let write = |number: u32| {
        let mut story = Story::new(Tape::create(&sandbox.path(&format!("out/{number}.drop"))).unwrap(), Mode::Watch, 1);
        let rank = Some(Rank { number, of: Some(RANKS), ..Rank::default() });
        story.batch.define(Id::JOB, Job { interval: TICK, started_unix_ns: 1 << 60, rank, ..Job::default() });
        let (main, helpers) = (story.thread("solver"), [story.thread("progress"), story.thread("events")]);
        helpers
            .into_iter()
            .for_each(|helper| story.batch.set(helper, Metric::WaitPipe, dropoff::model::Reading::ALWAYS));
        for tick in 0..36_000 {
            let share = if tick < 20_000 || number == 700 { 0.9 } else { 0.4 };
            story.spend(main, share + 0.05 * noise(tick << 10 | u64::from(number)), 0.0, Wait::Network);
            story.batch.add(main, Metric::Wakeups, 20);
            story.batch.set(Id::JOB, Metric::Memory, 1 << 30);
            story.tick();
        }
        drop(story.close());
    };
    rayon::iter::ParallelIterator::for_each(rayon::iter::IntoParallelIterator::into_par_iter(0..RANKS), write);
    rustix::fs::sync();
    let (time, peak, printed) = crate::traces::timed(&sandbox, "prlimit --nofile=256 $DROPOFF report out", 3);
    assert_has(&printed, "held up by rank 700");
    println!("{RANKS} ranks of an hour each, with 256 descriptors: {time:.2} s, {peak:.0} MiB");
}
