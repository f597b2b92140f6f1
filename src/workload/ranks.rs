//! The ranks of a profile that runs under MPI: one barrier for all, and one set of locks for each node.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Stop;
use crate::model::Nanos;

/// What a rank brings to a meeting: whether it is within a plan, past one, or giving up, and then a time and a vote.
type Offer = [u64; 5];

pub struct Ranks {
    pub number: u32,
    pub count: u32,
    /// Gives the largest of every rank's values. It is the only collective, so any two calls match.
    largest: Box<dyn Fn(Offer) -> Offer + Send + Sync>,
    /// Where the node's locks are. It is removed by the node's first rank.
    folder: (PathBuf, Option<tempfile::TempDir>),
    is_broken: AtomicBool,
    stop: Stop,
}

impl Ranks {
    #[cfg(not(feature = "mpi"))]
    pub fn join(_: Stop) -> Result<Self, String> {
        Err("this dropoff has no MPI, so the ranks cannot meet; build it with `cargo install --features mpi`"
            .to_owned())
    }

    #[cfg(feature = "mpi")]
    pub fn join(stop: Stop) -> Result<Self, String> {
        use std::os::unix::ffi::OsStringExt;

        use mpi::collective::SystemOperation;
        use mpi::topology::SimpleCommunicator;
        use mpi::traits::{Communicator, CommunicatorCollectives, Root};

        let started = mpi::initialize_with_threading(mpi::Threading::Serialized);
        let (universe, _) = started
            .filter(|&(_, given)| given >= mpi::Threading::Serialized)
            .ok_or("MPI cannot be used from threads here")?;
        let (world, mut path) = (universe.world(), [0u8; 4096]);
        let node = world.split_shared(0);
        let own = (node.rank() == 0)
            .then(tempfile::tempdir)
            .transpose()
            .map_err(|why| format!("cannot make a folder for locks: {why}"))?;
        own.iter()
            .flat_map(|own| own.path().as_os_str().as_encoded_bytes())
            .zip(&mut path)
            .for_each(|(byte, place)| *place = *byte);
        node.process_at_rank(0).broadcast_into(&mut path[..]);
        let path = std::ffi::OsString::from_vec(path.into_iter().take_while(|&byte| byte != 0).collect());
        let (number, count) = (world.rank() as u32, world.size() as u32);
        drop(node);
        let universe = parking_lot::Mutex::new(universe);
        let largest = move |offer: Offer| {
            let (_turn, mut result) = (universe.lock(), Offer::default());
            mpi::request::scope(|scope| {
                let world = SimpleCommunicator::world();
                let mut request =
                    world.immediate_all_reduce_into(scope, &offer[..], &mut result[..], SystemOperation::max());
                // MPI's own wait spins, which would take a CPU from the ranks that are waited for.
                while let Err(unfinished) = request.test() {
                    request = unfinished;
                    std::thread::sleep(std::time::Duration::from_micros(50));
                }
            });
            result
        };
        Ok(Self {
            number,
            count,
            largest: Box::new(largest),
            folder: (path.into(), own),
            is_broken: AtomicBool::new(false),
            stop,
        })
    }

    /// All ranks see the same result, so all know when one has fallen out of step, and none meets again.
    fn meet(&self, offer: Offer) -> Offer {
        if self.is_broken() {
            return offer;
        }
        let result @ [within, past, giving_up, ..] = (self.largest)(offer);
        if within + past > 1 || giving_up > 0 {
            self.is_broken.store(true, SeqCst);
            self.stop.request();
        }
        result
    }

    fn is_broken(&self) -> bool {
        self.is_broken.load(SeqCst)
    }

    /// Waits for all. Returns the longest time and the highest vote.
    pub fn barrier(&self, elapsed: Nanos, vote: u64) -> (Nanos, u64) {
        let [.., elapsed, vote] = self.meet([1, 0, 0, elapsed, vote]);
        (elapsed, vote)
    }

    pub fn between_plans(&self, gives_up: bool) {
        self.meet([0, 1, gives_up.into(), 0, 0]);
    }

    /// Held until it is dropped, against the other ranks of this node.
    pub fn lock(&self, number: usize) -> std::io::Result<File> {
        File::create(self.folder.0.join(number.to_string())).and_then(|file| file.lock().map(|()| file))
    }
}
