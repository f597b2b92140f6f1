//! How workers wait for each other, and how they are told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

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
}

#[derive(Default)]
struct Waiting {
    members: usize,
    arrived: usize,
    openings: u64,
    opened_at: Nanos,
}

impl Barrier {
    pub fn new(members: usize, clock: Clock) -> Self {
        Self { state: Mutex::new(Waiting { members, ..Waiting::default() }), opened: Condvar::new(), clock }
    }

    /// Returns when it opened, which is the same for all, so that all can decide alike.
    pub fn wait(&self) -> Nanos {
        let mut state = self.state.lock();
        let openings = state.openings;
        state.arrived += 1;
        self.open_if_full(&mut state);
        self.opened.wait_while(&mut state, |state| state.openings == openings);
        state.opened_at
    }

    pub fn leave(&self) {
        let mut state = self.state.lock();
        state.members -= 1;
        self.open_if_full(&mut state);
    }

    fn open_if_full(&self, state: &mut Waiting) {
        if state.arrived > 0 && state.arrived >= state.members {
            *state = Waiting {
                members: state.members,
                arrived: 0,
                openings: state.openings + 1,
                opened_at: self.clock.now(),
            };
            self.opened.notify_all();
        }
    }
}
