//! The way to dropoff: a socket beside this library, in its private folder.

use std::io::{ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::event::{Event, LONGEST_TEXT, SOCKET};

const BATCH: usize = 128 << 10;

static DEADLINE: OnceLock<Instant> = OnceLock::new();

pub fn give_up_after(patience: Duration) {
    DEADLINE.get_or_init(|| Instant::now() + patience);
}

pub struct Link {
    socket: UnixStream,
    unsent: Vec<u8>,
    /// The last event is held back, in case the next replaces it.
    pub last: Option<Event>,
}

impl Link {
    pub fn connect() -> Option<Self> {
        // A socket's own path may be only about 100 bytes long.
        let folder = std::fs::File::open(PathBuf::from(std::env::var_os("CUDA_INJECTION64_PATH")?).parent()?).ok()?;
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())).ok()?;
        socket.set_write_timeout(Some(Duration::from_millis(50))).ok()?;
        Some(Self { socket, unsent: Vec::new(), last: None })
    }

    fn settle(&mut self) {
        if let Some(event) = self.last.take() {
            // SAFETY: an event is integers with no padding.
            self.unsent.extend_from_slice(&unsafe { std::mem::transmute::<Event, [u8; size_of::<Event>()]>(event) });
        }
    }

    pub fn add(&mut self, event: Event) {
        self.settle();
        self.last = Some(event);
    }

    pub fn add_text(&mut self, event: Event, text: &[u8]) {
        let text = &text[..text.len().min(LONGEST_TEXT)];
        self.add(Event { text: text.len() as u32, ..event });
        self.settle();
        self.unsent.extend_from_slice(text);
    }

    pub fn is_full(&self) -> bool {
        self.unsent.len() >= BATCH
    }

    /// Waits while dropoff is busy, which holds up only the tracing thread. Returns false if it has gone.
    pub fn send(&mut self) -> bool {
        self.settle();
        let mut rest = &self.unsent[..];
        while !rest.is_empty() && DEADLINE.get().is_none_or(|&deadline| Instant::now() < deadline) {
            match self.socket.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(why)
                    if matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
                Err(_) => break,
            }
        }
        let is_sent = rest.is_empty();
        self.unsent.clear();
        is_sent
    }
}
