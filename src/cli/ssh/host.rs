//! One host of `dropoff ssh`: its files here, and how it is doing.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::plan::Plan;
use crate::cli::destination::{Destination, with_suffix};
use crate::cli::session::{Event, Session};
use crate::record::Tape;
use crate::remote::{Control, News, Prompts, Remote, Task, Work};

pub enum State {
    Connecting,
    Live,
    Stale(Instant, String),
    Ended(i32),
    Failed(String),
}

/// A host's recordings here. Only an overview has more than one.
pub type Recordings = Arc<Mutex<Vec<(PathBuf, Arc<Tape>)>>>;

pub struct Host {
    pub name: String,
    pub state: State,
    pub recordings: Recordings,
    /// The recording's path there.
    pub remote_path: Option<String>,
    controls: Sender<Control>,
    /// Until its first frame comes, and removed if none does.
    claimed: Arc<Mutex<Option<Destination>>>,
    remote: Option<Remote>,
}

/// Drops a host's files here when its thread ends with nothing received.
impl Drop for Host {
    fn drop(&mut self) {
        self.claimed.lock().take();
    }
}

impl Host {
    /// Claims its files, so that a name that is taken is refused before any job starts.
    pub fn new(
        index: usize,
        name: &str,
        plan: &Plan,
        prompts: &Prompts,
        gives_up: &Arc<AtomicBool>,
    ) -> anyhow::Result<Self> {
        let (path, force, recordings) = (plan.paths[index].clone(), plan.options.force, Recordings::default());
        let is_recorded = !matches!(plan.task.work, Work::Print);
        let mut destination = is_recorded.then(|| Destination::at(path.clone(), force)).transpose()?;
        let outputs: [Box<dyn Write + Send>; 2] = match destination.as_mut().filter(|_| plan.task.merges_output) {
            Some(destination) if plan.owns_job || matches!(plan.task.work, Work::Follow(_)) => {
                [Box::new(destination.create_log()?), Box::new(std::io::sink())]
            }
            _ => [Box::new(std::io::stdout()), Box::new(std::io::stderr())],
        };
        let claimed = Arc::new(Mutex::new(destination));
        let (first, all) = (claimed.clone(), recordings.clone());
        let next_tape = move || {
            let further = || Destination::at(with_suffix(&path, &format!("-{}", all.lock().len() + 1)), force);
            let mut destination = first.lock().take().map_or_else(further, Ok)?;
            destination.keep()?;
            all.lock().push((destination.path.clone(), destination.tape.clone()));
            Ok(destination.tape.clone())
        };
        let (controls, inbox) = crossbeam_channel::unbounded();
        // Hosts may share a home folder.
        let name_there = with_suffix(plan.task.name.as_ref(), &format!("-{index}")).display().to_string();
        let remote = Remote {
            host: name.to_owned(),
            task: Task { name: name_there, ..plan.task.clone() },
            next_tape: Box::new(next_tape),
            outputs,
            controls: inbox,
            prompts: prompts.clone(),
            is_alone: plan.paths.len() == 1,
            gives_up: gives_up.clone(),
        };
        Ok(Self {
            name: name.to_owned(),
            state: State::Connecting,
            recordings,
            remote_path: None,
            controls,
            claimed,
            remote: Some(remote),
        })
    }

    pub fn start(&mut self, index: usize, session: &Session) -> std::io::Result<()> {
        let (remote, tell) = (self.remote.take(), session.teller());
        let run =
            move || remote.into_iter().for_each(|remote| remote.run(&|news: News| tell(Event::Remote(index, news))));
        std::thread::Builder::new().name("dropoff-host".to_owned()).spawn(run).map(drop)
    }

    pub fn send(&self, control: Control) {
        // Its thread may have ended.
        let _ = self.controls.send(control);
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Ended(_) | State::Failed(_))
    }

    /// What a command that failed before it recorded anything wrote to its log.
    pub fn unkept_output(&self) -> Option<String> {
        self.claimed.lock().as_ref()?.log_so_far()
    }

    pub fn trouble(&self) -> Option<String> {
        let name = &self.name;
        match &self.state {
            State::Connecting => Some(format!("{name}: connecting")),
            State::Stale(since, why) => {
                Some(format!("{name} is stale for {} s, reconnecting: {why}", since.elapsed().as_secs()))
            }
            State::Failed(why) => Some(format!("{name}: {why}")),
            State::Ended(code @ 1..) => Some(format!("{name}: it ended with status {code}")),
            _ => None,
        }
    }
}
