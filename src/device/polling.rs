//! Waiting for a driver that can only be asked.

use std::time::Duration;

use super::Result;
use crate::model::{Clock, MICROSECOND, MILLISECOND, Nanos, nanos};

/// A wait polls for this long, and then naps between polls, so that it does not pass for CPU work.
const SPIN: Nanos = 50 * MICROSECOND;
const LONGEST_NAP: Nanos = MILLISECOND;

pub fn poll<T>(clock: Clock, patience: Duration, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = clock.now();
    loop {
        let (answer, waited) = (ask()?, clock.now() - began);
        if answer.is_some() || waited >= nanos(patience) {
            return Ok(answer);
        } else if waited > SPIN {
            // A small part of the wait so far, so that the device is never left idle for long.
            std::thread::sleep(Duration::from_nanos((waited / 16).min(LONGEST_NAP)));
        }
    }
}
