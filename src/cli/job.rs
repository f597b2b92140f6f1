//! A command that dropoff has launched.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

/// Starts a command. With a log, it is cut off from the terminal, so that nothing which happens to
/// that or to dropoff can reach it. Without one, it has dropoff's own streams.
pub fn launch(words: &[OsString], log: Option<File>) -> io::Result<u32> {
    // Orphans then come to this process, and stay in the job. Without that, only some are missed.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    let is_detached = log.is_some();
    if let Some(log) = log {
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    }
    // Having a hook at all makes this a plain fork and exec, which runs a script that has no `#!` as a shell does.
    // SAFETY: the hook makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(
            move || if is_detached { rustix::process::setsid().map(drop).map_err(Into::into) } else { Ok(()) },
        )
    };
    command.spawn().map(|child| child.id())
}

/// Lets go of the streams that the job shares, so that its closing them has the usual effect.
pub fn release_streams(with_errors: bool) -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stdout(&nothing)?;
    if with_errors {
        rustix::stdio::dup2_stderr(&nothing)?;
    }
    Ok(())
}

/// Reaps the job's orphans until `pid` itself ends, and returns its status.
pub fn reap_until(pid: u32) -> Option<ExitStatus> {
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended.as_raw_pid() as u32 == pid => {
                return Some(ExitStatus::from_raw(status.as_raw()));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return None,
        }
    }
}

pub fn signal(pid: u32, number: i32) -> io::Result<()> {
    let (pid, number) =
        (i32::try_from(pid).ok().and_then(Pid::from_raw), rustix::process::Signal::from_named_raw(number));
    let (pid, number) = pid.zip(number).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::kill_process(pid, number)?)
}

pub fn leads_its_session() -> bool {
    // SAFETY: the call takes no pointer. In a PID namespace it may give 0, which rustix does not allow for.
    unsafe { libc::getsid(0) as u32 == std::process::id() }
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1)
}

/// Ends as the job did, by the same signal if need be.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(number) = status.signal() {
        // The job's core file must not be overwritten by ours. If either fails, the code below serves.
        let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = signal_hook::low_level::emulate_default_handler(number);
    }
    ExitCode::from(exit_code(status) as u8)
}

/// Makes a copy of this process that the shell does not wait for. Returns true in the copy.
///
/// Every thread that holds a lock which the copy needs must have ended.
pub fn fork_into_background() -> io::Result<bool> {
    // SAFETY: the threads that remain are asleep in system calls, holding nothing that the copy
    // uses, and the C library makes its allocator safe across a fork.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => rustix::process::setsid().map_err(io::Error::from).and_then(|_| release_streams(true)).map(|()| true),
        _ => Ok(false),
    }
}
