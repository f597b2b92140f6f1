//! Steps that are whole experiments with threads on the CPU. Each returns what it measured.

mod admission;
mod calls;
mod chunks;
mod server;
mod turns;

use std::io;
use std::thread::{Builder, Scope, ScopedJoinHandle};

use parking_lot::Mutex;

pub use admission::{Policy, Tasks};
pub use calls::CallTree;
pub use chunks::{Chunks, Fault};
pub use server::{Server, Serving};
pub use turns::Turns;

use super::Stop;
use super::gates::Barrier;
use crate::model::Clock;

#[derive(Clone, Debug)]
pub enum Experiment {
    CallTree(CallTree),
    Chunks(Chunks),
    Turns(Turns),
    Tasks(Tasks),
    Server(Server),
}

/// The worker that does the step, and what it shares with its group.
pub struct Place<'a> {
    pub number: usize,
    pub workers: usize,
    pub barrier: &'a Barrier,
    pub lock: &'a Mutex<()>,
    pub stop: &'a Stop,
    pub clock: Clock,
}

type Measured = io::Result<Vec<(&'static str, f64)>>;

impl Experiment {
    pub fn run(&self, place: &Place) -> Measured {
        match self {
            Experiment::CallTree(tree) => tree.run(place),
            Experiment::Chunks(chunks) => chunks.run(place),
            Experiment::Turns(turns) => turns.run(place),
            Experiment::Tasks(tasks) => tasks.run(place),
            Experiment::Server(server) => server.run(place),
        }
    }
}

type Helper<'scope, T> = io::Result<ScopedJoinHandle<'scope, io::Result<T>>>;

fn start<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: String,
    work: impl FnOnce() -> io::Result<T> + Send + 'scope,
) -> Helper<'scope, T> {
    Builder::new().name(name).spawn_scoped(scope, work)
}

fn join<T>(helpers: Vec<Helper<T>>) -> io::Result<Vec<T>> {
    helpers
        .into_iter()
        .map(|helper| helper?.join().unwrap_or_else(|_| Err(io::Error::other("a thread panicked"))))
        .collect()
}
