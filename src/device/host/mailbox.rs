//! A queue between two threads that sleeps at once when it is empty.
//!
//! Channels yield the CPU several times before they sleep. Next to a running kernel each yield
//! lasts a time slice, which the thread's account would then show as waiting for a CPU.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub struct Mailbox<T> {
    items: Mutex<VecDeque<T>>,
    filled: Condvar,
}

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        Self { items: Mutex::default(), filled: Condvar::new() }
    }

    pub fn post(&self, item: T) {
        self.items.lock().push_back(item);
        self.filled.notify_one();
    }

    /// Puts an item in place of all that wait.
    pub fn overrule(&self, item: T) {
        self.items.lock().clear();
        self.post(item);
    }

    pub fn take(&self, patience: Duration) -> Option<T> {
        let mut items = self.items.lock();
        if items.is_empty() && !patience.is_zero() {
            self.filled.wait_while_for(&mut items, |items| items.is_empty(), patience);
        }
        items.pop_front()
    }
}
