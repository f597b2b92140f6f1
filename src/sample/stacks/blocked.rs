//! Where sleeping threads are. The kernel shows their stack pointers, and their stacks hold still, so nothing is stopped.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::events::STACK_BYTES;
use super::registers::Registers;
use crate::model::{Nanos, SECOND};
use crate::sample::procfs::{numbered_entries, read_once, words};

/// Threads that are looked at in one round: those that ran lately, and the others.
const AT_ONCE: [usize; 2] = [16, 2];
const LATELY: Nanos = 30 * SECOND;

#[derive(Default)]
pub struct Sleepers {
    /// By process and thread: when it was last looked at, and last seen running.
    threads: BTreeMap<(u32, u32), (Nanos, Option<Nanos>)>,
    turns: [VecDeque<(u32, u32)>; 2],
    pub was_denied: bool,
}

impl Sleepers {
    pub fn ran(&mut self, pid: u32, tid: u32, now: Nanos) {
        self.threads.entry((pid, tid)).or_insert((now, None)).1 = Some(now);
    }

    /// The threads whose turn it is, each with the time since its last.
    pub fn due(&mut self, processes: &[u32], now: Nanos) -> Vec<(u32, u32, Nanos)> {
        let is_worker = |ran: Option<Nanos>| ran.is_some_and(|at| now < at + LATELY);
        if self.turns[1].is_empty() {
            let listed = processes.iter().flat_map(|&pid| {
                numbered_entries(format!("/proc/{pid}/task").as_ref()).into_iter().map(move |tid| (pid, tid))
            });
            self.threads = listed.map(|key| (key, self.threads.get(&key).copied().unwrap_or((now, None)))).collect();
        }
        let mut due = Vec::new();
        for (queue, turns) in self.turns.iter_mut().enumerate() {
            if turns.is_empty() {
                turns.extend(
                    self.threads.iter().filter(|(_, (_, ran))| is_worker(*ran) == (queue == 0)).map(|(&key, _)| key),
                );
            }
            for key in turns.drain(..turns.len().min(AT_ONCE[queue])) {
                due.extend(
                    self.threads
                        .get_mut(&key)
                        .map(|(looked_at, _)| (key.0, key.1, now.saturating_sub(std::mem::replace(looked_at, now)))),
                );
            }
        }
        due
    }

    /// Nothing if the thread is running, or woke meanwhile. Its frame pointer cannot be had.
    pub fn read<'a>(&mut self, pid: u32, tid: u32, stack: &'a mut [u8; STACK_BYTES]) -> Option<(Registers, &'a [u8])> {
        let (path, mut texts) = (format!("/proc/{pid}/task/{tid}/syscall"), [[0; 256]; 2]);
        let [before, after] = &mut texts;
        let Some(call) = read_once(path.as_ref(), before) else {
            self.was_denied |=
                std::fs::read(&path).is_err_and(|why| why.kind() == std::io::ErrorKind::PermissionDenied);
            return None;
        };
        let numbers = words(call)
            .skip(1)
            .filter_map(|word| u64::from_str_radix(str::from_utf8(word.strip_prefix(b"0x")?).ok()?, 16).ok());
        let [.., sp, pc @ 1..=u64::MAX] = numbers.collect::<Vec<_>>()[..] else { return None };
        let length = File::open(format!("/proc/{pid}/task/{tid}/mem")).ok()?.read_at(stack, sp).ok()?;
        (read_once(path.as_ref(), after)? == call)
            .then_some((Registers { pc, sp, ..Registers::default() }, &stack[..length]))
    }
}
