//! How workers wait for each other, and how they are told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::ranks::Ranks;
use crate::model::{Clock, Nanos};

#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// A barrier that a worker can leave for good, so that one which stops or fails holds nobody up.
pub struct Barrier {
    state: Mutex<Waiting>,
    opened: Condvar,
    clock: Clock,
    /// The other ranks, which it waits for too, and when they all began.
    ranks: Option<(Arc<Ranks>, Nanos)>,
}

#[derive(Default)]
struct Waiting {
    members: usize,
    arrived: usize,
    vote: u64,
    openings: u64,
    /// The time and the highest vote of the last opening.
    opened: (Nanos, u64),
}

impl Barrier {
    pub fn new(members: usize, clock: Clock, ranks: Option<(Arc<Ranks>, Nanos)>) -> Self {
        Self { state: Mutex::new(Waiting { members, ..Waiting::default() }), opened: Condvar::new(), clock, ranks }
    }

    /// Returns when it opened, which is the same for all, so that all can decide alike.
    pub fn wait(&self) -> Nanos {
        self.wait_with(0).0
    }

    /// The highest vote of all ranks, each of whose workers has the same.
    pub fn agree(&self, vote: u64) -> u64 {
        if self.ranks.is_some() { self.wait_with(vote).1 } else { vote }
    }

    fn wait_with(&self, vote: u64) -> (Nanos, u64) {
        let mut state = self.state.lock();
        let openings = state.openings;
        (state.arrived, state.vote) = (state.arrived + 1, vote);
        self.open_if_full(&mut state);
        self.opened.wait_while(&mut state, |state| state.openings == openings);
        state.opened
    }

    pub fn leave(&self) {
        let mut state = self.state.lock();
        state.members -= 1;
        self.open_if_full(&mut state);
    }

    fn open_if_full(&self, state: &mut Waiting) {
        if state.arrived > 0 && state.arrived >= state.members {
            let with_ranks = |(ranks, began): &(Arc<Ranks>, Nanos)| {
                let (elapsed, vote) = ranks.barrier(self.clock.now() - began, state.vote);
                (began + elapsed, vote)
            };
            state.opened = self.ranks.as_ref().map_or((self.clock.now(), state.vote), with_ranks);
            (state.arrived, state.openings) = (0, state.openings + 1);
            self.opened.notify_all();
        }
    }
}
