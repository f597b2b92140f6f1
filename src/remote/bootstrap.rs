//! Finds a matching dropoff on a host, or copies this one there. It is all one login, so a password is asked once.

use std::io::{self, BufRead, Read, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, bail};

use super::link::Link;
use super::wire::{MARK, PROTOCOL};
use crate::model::text::shorten;

/// What a login may print before dropoff gets a word in.
const MOST_CHATTER: u64 = 4 << 20;
const COPY_PATIENCE: Duration = Duration::from_secs(600);

pub fn identity() -> String {
    format!("dropoff {} protocol {PROTOCOL}", env!("CARGO_PKG_VERSION"))
}

/// This program's size and checksum.
fn own_binary() -> io::Result<(u64, u32)> {
    static KNOWN: OnceLock<(u64, u32)> = OnceLock::new();
    if KNOWN.get().is_none() {
        let bytes = std::fs::read("/proc/self/exe")?;
        KNOWN.get_or_init(|| (bytes.len() as u64, crc32fast::hash(&bytes)));
    }
    Ok(*KNOWN.wait())
}

/// One command on one line, so that the shell has read all of it, and no more, before anything else is sent.
fn script(size: u64, checksum: u32) -> String {
    let (identity, name) = (identity(), format!("{}-{checksum:08x}", env!("CARGO_PKG_VERSION")));
    // Hosts may share a home, and a copy that another is already running must not be replaced.
    let place = r#"{ ln "$new" "$own" 2>/dev/null || "$own" agent --identity </dev/null || mv "$new" "$own"; }"#;
    [
        format!(r#"{{ d="${{XDG_CACHE_HOME:-$HOME/.cache}}/dropoff"; own="$d/dropoff-{name}""#),
        r#"for b in "$own" "$(command -v dropoff)" "$HOME/.cargo/bin/dropoff" "$HOME/.local/bin/dropoff""#.to_owned(),
        format!(r#"do [ "$("$b" agent --identity 2>/dev/null </dev/null)" = "{identity}" ] && exec "$b" agent; done"#),
        format!(r#"echo; echo "{MARK}lacks $(uname -sm)"; new="$own.$$""#),
        format!(r#"if why=$( (umask 077; mkdir -p "$d" && [ -O "$d" ] && chmod 700 "$d" && head -c {size} >"$new" && chmod 700 "$new" && "$new" agent --identity </dev/null && {place}) 2>&1)"#),
        format!(r#"then rm -f "$new"; find "$d" -name 'dropoff-*' -mtime +30 -exec rm -f {{}} + 2>/dev/null; echo "{MARK}copied $own"; exec "$own" agent; fi"#),
        format!(r#"rm -f "$new"; printf '%s' "{MARK}failed $why" | tr '\n' ' '; echo; exit 1; }}"#),
    ]
    .join("; ")
        + "\n"
}

fn next_word(link: &mut Link) -> io::Result<(String, String)> {
    let mut lines = link.by_ref().take(MOST_CHATTER).split(b'\n');
    loop {
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        if let Some((_, said)) = String::from_utf8_lossy(&line).split_once(MARK) {
            let (word, rest) = said.trim().split_once(' ').unwrap_or((said.trim(), ""));
            return Ok((word.to_owned(), shorten(rest, 400)));
        }
    }
}

/// Returns once dropoff is listening there, with the place of its copy if one was made.
pub fn start_agent(link: &mut Link) -> anyhow::Result<Option<String>> {
    let (size, checksum) = own_binary().context("cannot read this program")?;
    // If ssh has ended, reading finds that out.
    let _ = link.input.write_all(script(size, checksum).as_bytes());
    let install = format!(
        "install dropoff {} there with `cargo install`, into ~/.cargo/bin or on its PATH",
        env!("CARGO_PKG_VERSION")
    );
    let (own, mut copied) = (format!("Linux {}", rustix::system::uname().machine().to_string_lossy()), None);
    loop {
        let (word, rest) = next_word(link)?;
        match word.as_str() {
            "ready" => return Ok(copied),
            "lacks" if rest != own => bail!("it is {rest}, and this dropoff is for {own}; {install}"),
            "lacks" => {
                let (mut input, mut binary) = (link.input.try_clone()?, std::fs::File::open("/proc/self/exe")?);
                link.patience = COPY_PATIENCE;
                // If the copy fails there, nothing reads the rest, and the reason comes meanwhile.
                std::thread::Builder::new().spawn(move || io::copy(&mut binary, &mut input))?;
            }
            "copied" => copied = Some(rest),
            _ => bail!("a copy of this dropoff does not work there ({rest}); {install}"),
        }
    }
}
