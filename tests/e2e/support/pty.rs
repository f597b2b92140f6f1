//! A real pseudo-terminal, with an emulator that keeps what is on its screen.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{PATIENCE, Running};

/// The terminal is read only when asked, so that not asking is a stalled link.
pub struct Terminal {
    master: Option<File>,
    emulator: vt100::Parser,
    pub received: Vec<u8>,
    pub child: Running,
}

impl Terminal {
    pub fn open(command: Command, columns: u16, rows: u16) -> Self {
        Self::open_as(command, columns, rows, true)
    }

    /// A terminal that does not control its session sends no SIGHUP when it hangs up.
    pub fn open_as(mut command: Command, columns: u16, rows: u16, controls: bool) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let peer = || ioctl_tiocgptpeer(&master, flags).unwrap();
        command.stdin(peer()).stdout(peer()).stderr(peer());
        // SAFETY: the hook makes only system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                rustix::process::setsid()?;
                if controls {
                    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                Ok(())
            })
        };
        let emulator = vt100::Parser::new(rows.max(2).try_into().unwrap(), columns.max(2).try_into().unwrap(), 0);
        Self { child: Running::start(&mut command), master: Some(master.into()), emulator, received: Vec::new() }
    }

    /// Waits up to `patience` for output, and returns whether there was any.
    pub fn read_some(&mut self, patience: Duration) -> bool {
        let (master, mut buffer) = (self.master.as_mut().unwrap(), [0; 1 << 16]);
        let is_ready =
            poll(&mut [PollFd::new(&*master, PollFlags::IN)], Some(&Timespec::try_from(patience).unwrap())) == Ok(1);
        let length = if is_ready { master.read(&mut buffer).unwrap_or(0) } else { 0 };
        self.received.extend(&buffer[..length]);
        self.emulator.process(&buffer[..length]);
        if is_ready && length == 0 {
            std::thread::sleep(patience.min(Duration::from_millis(5)));
        }
        length > 0
    }

    pub fn read_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.read_some(left);
        }
    }

    pub fn screen(&self) -> String {
        let screen = self.emulator.screen();
        screen.rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        while self.is_within_a_frame() || !holds(&self.screen()) {
            assert!(began.elapsed() < PATIENCE, "gave up waiting for {what} on:\n{}", self.screen());
            self.read_some(Duration::from_millis(50));
        }
        self.screen()
    }

    /// A real terminal shows a synchronized update only once it is whole.
    fn is_within_a_frame(&self) -> bool {
        memchr::memmem::rfind(&self.received, b"\x1b[?2026h") > memchr::memmem::rfind(&self.received, b"\x1b[?2026l")
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    pub fn press(&mut self, keys: &str) {
        self.master.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.emulator.screen_mut().set_size(rows.max(2).try_into().unwrap(), columns.max(2).try_into().unwrap());
        tcsetwinsize(
            self.master.as_ref().unwrap(),
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
    }

    pub fn hang_up(&mut self) {
        self.master = None;
    }

    /// Waits for the program to end, and checks that it left the terminal as it found it.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        let began = Instant::now();
        while self.read_some(Duration::from_millis(10)) || self.child.0.try_wait().unwrap().is_none() {
            assert!(began.elapsed() < PATIENCE, "it did not end:\n{}", self.screen());
        }
        while self.read_some(Duration::ZERO) {}
        let (screen, modes) = (self.emulator.screen(), tcgetattr(self.master.as_ref().unwrap()).unwrap().local_modes);
        assert!(!screen.alternate_screen() && !screen.hide_cursor(), "the screen was not restored");
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG), "the terminal was left raw");
        self.child.wait()
    }
}
