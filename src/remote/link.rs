//! One run of `ssh`, as a stream that notices silence.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// No terminal there, and none of the ports that a user's config forwards.
const SSH: &str = "ssh -T -o ClearAllForwardings=yes -o RemoteCommand=none";
const LOGIN_PATIENCE: Duration = Duration::from_secs(30);
const TYPING_PATIENCE: Duration = Duration::from_secs(300);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const ERRORS_KEPT: usize = 2048;

/// Whether `ssh` may ask at the terminal. It is held while one does.
pub type Prompts = Arc<Mutex<bool>>;

/// Is called many times a second while nothing arrives, with the length of the silence. False gives the link up.
type OnWait<'a> = Box<dyn FnMut(Duration, &mut File) -> bool + 'a>;

pub struct Link<'a> {
    child: Child,
    pub input: File,
    output: BufReader<File>,
    last_words: Receiver<String>,
    pub patience: Duration,
    pub on_wait: OnWait<'a>,
}

impl<'a> Link<'a> {
    pub fn open(host: &str, may_ask: bool, on_wait: OnWait<'a>) -> anyhow::Result<Self> {
        let line = std::env::var("DROPOFF_SSH").ok().filter(|line| !line.trim().is_empty());
        let words = shlex::split(line.as_deref().unwrap_or(SSH))
            .filter(|words| !words.is_empty())
            .context("DROPOFF_SSH has an unclosed quote")?;
        let mut command = Command::new(&words[0]);
        // Every login shell can run this. The rest goes through standard input, so nothing needs quoting.
        command
            .args(&words[1..])
            .args([host, "sh"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if !may_ask {
            command.env("SSH_ASKPASS_REQUIRE", "never");
        }
        let prepare = move || {
            // Ctrl-C and a hang-up are for dropoff to act on. With no terminal, ssh cannot ask.
            for number in [libc::SIGINT, libc::SIGHUP] {
                // SAFETY: ignoring a signal runs no code.
                unsafe { libc::signal(number, libc::SIG_IGN) };
            }
            if may_ask { Ok(()) } else { rustix::process::setsid().map(drop).map_err(Into::into) }
        };
        // SAFETY: the hook makes only system calls, which are safe between fork and exec.
        unsafe { command.pre_exec(prepare) };
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run `{}`; install OpenSSH's client, or set DROPOFF_SSH", words[0]))?;
        let ((input, output), mut errors) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).context("ssh has no streams")?;
        let (said, last_words) = crossbeam_channel::bounded(1);
        std::thread::Builder::new().name("dropoff-ssh".to_owned()).spawn(move || {
            let (mut kept, mut piece) = (Vec::new(), [0; ERRORS_KEPT]);
            while let Ok(length @ 1..) = errors.read(&mut piece) {
                kept.extend_from_slice(&piece[..length]);
                kept.drain(..kept.len().saturating_sub(ERRORS_KEPT));
            }
            said.send(String::from_utf8_lossy(&kept).into_owned())
        })?;
        let (input, output) =
            (OwnedFd::from(input).into(), BufReader::with_capacity(64 << 10, OwnedFd::from(output).into()));
        Ok(Self {
            child,
            input,
            output,
            last_words,
            patience: if may_ask { TYPING_PATIENCE } else { LOGIN_PATIENCE },
            on_wait,
        })
    }

    /// Ends it, and gives the last lines that `ssh` or the host complained in.
    pub fn last_words(mut self) -> Option<String> {
        let said = self.last_words.recv_timeout(Duration::from_millis(300)).ok();
        let said =
            said.or_else(|| (self.child.kill(), self.last_words.recv_timeout(Duration::from_millis(300)).ok()).1)?;
        let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        Some(lines[lines.len().saturating_sub(2)..].join(" ")).filter(|words| !words.is_empty())
    }
}

impl BufRead for Link<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let began = Instant::now();
        while self.output.buffer().is_empty() {
            if !(self.on_wait)(began.elapsed(), &mut self.input) || began.elapsed() > self.patience {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"));
            }
            if poll(&mut [PollFd::new(self.output.get_ref(), PollFlags::IN)], Some(&TICK)) == Ok(1) {
                break;
            }
        }
        self.output.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.output.consume(length);
    }
}

impl Read for Link<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&length| self.consume(length))
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
