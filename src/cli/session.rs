//! What the commands that collect have in common: one queue of events, a screen or a progress
//! line, and the summary at the end.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use super::arguments::Collecting;
use super::signals::{Role, Signal, Signals};
use super::{complain, launcher};
use crate::collect::{Collector, Paused, Setup};
use crate::model::units::clock;
use crate::model::{Id, Metric, SECOND, Span};
use crate::record::Tape;
use crate::report::Summary;
use crate::timeline::Timeline;
use crate::ui::{Context, Dashboard, Request, Screen, Theme};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub enum Event {
    Signal(Signal),
    Request(Request),
    /// The terminal has gone, and the screen with it.
    HangUp,
    /// `--duration` has passed.
    Deadline,
    /// No process of the job is left.
    JobEnded,
    /// A launched command has ended.
    Exited(std::process::ExitStatus),
    /// A profile was accepted, and its workers are starting.
    Started,
    /// A profile's workers have ended: with a message for each that failed, or because it was refused.
    Finished(anyhow::Result<Vec<String>>),
}

pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal()
}

impl Collecting {
    pub fn wants_dashboard(&self) -> bool {
        !self.headless && is_interactive() && launcher::rank().is_none()
    }
}

pub struct Session {
    sender: Sender<Event>,
    events: Receiver<Event>,
    pub screen: Option<Screen>,
    pub deadline: Option<Instant>,
    /// The recording that is being made, until its failure has been told.
    tape: Option<Arc<Tape>>,
    progress: Option<Timeline>,
}

impl Session {
    pub fn start(with_screen: bool) -> anyhow::Result<Self> {
        Self::new(Signals::catch(Role::with_screen(with_screen))?, with_screen)
    }

    pub fn new(signals: Signals, with_screen: bool) -> anyhow::Result<Self> {
        let (sender, events) = unbounded();
        let mut session = Self { sender, events, screen: None, deadline: None, tape: None, progress: None };
        let (on_signal, on_key) = (session.teller(), session.teller());
        signals.deliver(move |signal| on_signal(Event::Signal(signal)))?;
        session.screen = with_screen
            .then(|| Screen::open(move |request| on_key(request.map_or(Event::HangUp, Event::Request))))
            .transpose()?;
        Ok(session)
    }

    /// A way for another thread to send events, which does nothing once the session is over.
    pub fn teller(&self) -> impl Fn(Event) + Send + Sync + use<> {
        let sender = self.sender.clone();
        move |event| drop(sender.send(event))
    }

    /// Starts collecting, and shows it on the screen or, if `may_print`, as a line of progress.
    pub fn collect(&mut self, setup: Setup, context: Context, may_print: bool) -> anyhow::Result<Collector> {
        let tape = setup.tape.clone();
        let collector = self.resume(Paused::new(setup))?;
        self.progress = (may_print && self.screen.is_none() && std::io::stderr().is_terminal())
            .then(|| Timeline::new(tape.clone()));
        self.show(tape, context, &collector);
        Ok(collector)
    }

    pub fn show(&mut self, tape: Arc<Tape>, context: Context, collector: &Collector) {
        if let Some(screen) = &self.screen {
            screen.show(
                Box::new(Dashboard::new(Timeline::new(tape.clone()), context, Theme::from_environment())),
                Some(collector.written.clone()),
            );
        }
        self.tape = Some(tape);
    }

    pub fn resume(&self, paused: Paused) -> anyhow::Result<Collector> {
        let tell = self.teller();
        Ok(paused.start(move || tell(Event::JobEnded))?)
    }

    pub fn next(&mut self) -> Event {
        loop {
            let wake = Instant::now() + PROGRESS_EVERY;
            match self.events.recv_deadline(self.deadline.map_or(wake, |deadline| deadline.min(wake))) {
                // A shell passes a hang-up on as a signal.
                Ok(Event::HangUp | Event::Signal(Signal { number: libc::SIGHUP, .. })) if self.screen.is_some() => {
                    self.screen = None;
                    return Event::HangUp;
                }
                Ok(Event::Signal(Signal { number: libc::SIGTSTP, .. })) => self.screen.iter().for_each(Screen::suspend),
                Ok(Event::Signal(Signal { number: libc::SIGCONT, .. })) => self.screen.iter().for_each(Screen::reopen),
                Ok(event) => return event,
                Err(_) if self.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() => {
                    return Event::Deadline;
                }
                Err(_) => self.show_progress(),
            }
        }
    }

    fn show_progress(&mut self) {
        if self.screen.is_none() {
            self.tell_of_failure();
        }
        let Some(timeline) = &mut self.progress else { return };
        timeline.refresh();
        let (recent, all) = (timeline.totals(Span::ending(timeline.end(), SECOND)), timeline.totals(timeline.span()));
        let cpus = recent.mean(Id::JOB, Metric::Cpu).or(recent.mean(Id::MACHINE, Metric::Cpu)).unwrap_or(0.0);
        let kernels = all.kernels().iter().map(|kernel| kernel.count).sum::<f64>();
        let kernels =
            if kernels > 0.0 { format!(", {} kernels", crate::model::units::count(kernels)) } else { String::new() };
        let _ = write!(
            std::io::stderr(),
            "\r\x1b[K{}  {cpus:.2} CPUs{kernels}  (Ctrl-C stops)",
            clock(timeline.end(), SECOND)
        );
    }

    fn tell_of_failure(&mut self) -> bool {
        let Some(why) = self.tape.as_ref().and_then(|tape| tape.failure()) else { return false };
        complain(&format!("recording has stopped, and the job goes on: {why}"));
        self.tape.take().is_some()
    }

    /// After the job has ended, leaves the screen up for as long as the user is studying it.
    pub fn linger(&mut self) {
        self.screen.iter().for_each(Screen::job_ended);
        while self.screen.is_some() && !matches!(self.next(), Event::Request(_) | Event::Signal(_) | Event::Deadline) {}
    }

    /// Gives the terminal back.
    pub fn close(&mut self) {
        self.screen = None;
        if self.progress.take().is_some() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
        self.tell_of_failure();
    }
}

/// The text that a run ends with.
pub fn closing_summary(tape: Arc<Tape>, path: Option<&Path>) -> String {
    let place = path.map_or(String::new(), |path| {
        format!("\nRecorded in {}\n", crate::model::text::printable(&path.to_string_lossy()))
    });
    format!("{}{place}", Summary::new(&Timeline::new(tape), 0))
}
