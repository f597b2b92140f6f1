//! Workers go through chunks of equal time, and a planted fault takes their CPU use down in steps.

use std::thread::sleep;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{Measured, Place};
use crate::model::{MILLISECOND, Nanos, thread_cpu_time};
use crate::workload::cpu;

/// Each stage's end, as a share of the chunks, and the share of healthy use that the fault leaves.
const STAGES: [(f64, f64); 4] = [(0.35, 1.0), (0.5, 0.8), (0.65, 0.6), (1.0, 0.4)];
const PIECE: f64 = 4.0 * MILLISECOND as f64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    Straggler,
    Lock,
    Sleep,
    Affinity,
    Exit,
}

#[derive(Clone, Debug)]
pub struct Chunks {
    pub time: Nanos,
    pub fault: Fault,
}

impl Chunks {
    pub(super) fn run(&self, place: &Place) -> Measured {
        let (allowed, workers) = (cpu::allowed(), place.workers as f64);
        let healthy = workers.min(std::thread::available_parallelism()?.get() as f64);
        let (start, mut used) = (place.barrier.wait(), [0.0; STAGES.len()]);
        let (work, nap) =
            (|time: f64| cpu::work_for(time as Nanos), |time: f64| sleep(Duration::from_nanos(time as Nanos)));
        let mut now = start;
        for (stage, (until, share)) in STAGES.into_iter().enumerate() {
            let (fault, cpus) = (if stage == 0 { Fault::None } else { self.fault }, share * healthy);
            let whole_cpus = (cpus as usize).max(1);
            match fault {
                Fault::Affinity => cpu::pin_to(&allowed[..whole_cpus.min(allowed.len())])?,
                Fault::Exit if place.number >= whole_cpus => break,
                _ => {}
            }
            let (began, cpu_before) = (now, thread_cpu_time());
            if fault == Fault::Straggler {
                now = place.barrier.wait();
            }
            while now < start + (until * self.time as f64) as Nanos && !place.stop.is_requested() {
                match fault {
                    Fault::Straggler => drop(work(
                        5.0 * PIECE * if place.number == 0 { 1.0 } else { (cpus - 1.0).max(0.05) / (workers - 1.0) },
                    )),
                    Fault::Lock => {
                        let serial = (1.0 / cpus).min(1.0);
                        work(PIECE * (1.0 - serial));
                        let guard = place.lock.lock();
                        work(PIECE * serial);
                        MutexGuard::unlock_fair(guard);
                    }
                    Fault::Sleep => nap(work(PIECE) as f64 * (workers / cpus - 1.0)),
                    _ => drop(work(PIECE)),
                }
                // Those who share a barrier must all end a stage after the same round.
                now = if fault == Fault::Straggler { place.barrier.wait() } else { place.clock.now() };
            }
            used[stage] = (thread_cpu_time() - cpu_before) as f64 / now.saturating_sub(began).max(1) as f64;
        }
        cpu::pin_to(&allowed)?;
        Ok(vec![("cpus_at_first", used[0]), ("cpus_at_last", used[STAGES.len() - 1])])
    }
}
