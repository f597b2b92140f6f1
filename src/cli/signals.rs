//! Signals, as events.

use std::io;

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

const CAUGHT: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXFSZ];

#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub number: i32,
    /// A terminal sends its signals to the whole foreground group, and not to this process alone.
    pub is_from_terminal: bool,
}

/// Catches signals. One that is ignored, as under `nohup`, stays so, and a job inherits that.
pub struct Signals(SignalsInfo<WithOrigin>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        SignalsInfo::new(CAUGHT.into_iter().filter(|&number| !is_ignored(number))).map(Self)
    }

    pub fn deliver(mut self, tell: impl Fn(Signal) + Send + 'static) -> io::Result<()> {
        let listen = move || {
            // Catching a file-size limit is enough: the write then fails, and the recording stops.
            for origin in self.0.forever().filter(|origin| origin.signal != SIGXFSZ) {
                tell(Signal { number: origin.signal, is_from_terminal: origin.cause == Cause::Kernel });
            }
        };
        std::thread::Builder::new().name("dropoff-signals".to_owned()).spawn(listen).map(drop)
    }
}

fn is_ignored(number: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
