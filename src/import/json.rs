//! Reads one huge JSON document a value at a time, and finds its feet again after a bad one.

use std::io::{self, Read};

use crossbeam_channel::{Receiver, Sender};
use serde::Deserialize;

const CHUNK: u64 = 512 << 10;
/// The largest single value: far above an event with a Python stack, or a list of process groups.
const LARGEST_VALUE: usize = 16 << 20;

pub type Chunk = io::Result<String>;

/// For a thread of its own, so that decompressing and parsing overlap.
pub fn feed(mut source: impl Read, chunks: &Sender<Chunk>) {
    let mut carried = Vec::new();
    loop {
        let mut chunk = Vec::with_capacity(CHUNK as usize + carried.len());
        chunk.append(&mut carried);
        let read = (&mut source).take(CHUNK).read_to_end(&mut chunk);
        let goes_on = matches!(read, Ok(1..));
        // A chunk must not end within a character, nor within a number, which would read as whole or as wrong.
        let is_safe_end = |byte: &u8| byte.is_ascii() && !b"0123456789.eE+-".contains(byte);
        if let Some(last) = chunk.iter().rposition(is_safe_end) {
            carried = chunk.split_off(last + 1);
        }
        let text =
            String::from_utf8(chunk).unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned());
        if chunks.send(Ok(text)).is_err() || !goes_on {
            return read.err().into_iter().for_each(|why| drop(chunks.send(Err(why))));
        }
    }
}

pub enum Fault {
    /// The text ends first.
    Cut,
    Invalid,
}

pub struct Json {
    chunks: Receiver<Chunk>,
    buffer: String,
    at: usize,
    /// The bytes before the buffer.
    passed: u64,
    /// Why the text ended before the file did.
    pub failure: Option<io::Error>,
}

/// Parses the value at the start of `text`, and gives its length.
pub fn first_value<'a, T: Deserialize<'a>>(text: &'a str) -> Result<(T, usize), Fault> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(why)) if !why.is_eof() => Err(Fault::Invalid),
        _ => Err(Fault::Cut),
    }
}

impl Json {
    pub fn new(chunks: Receiver<Chunk>) -> Self {
        Self { chunks, buffer: String::new(), at: 0, passed: 0, failure: None }
    }

    pub fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    fn refill(&mut self) -> bool {
        self.buffer.drain(..self.at);
        self.passed += std::mem::take(&mut self.at) as u64;
        match self.chunks.recv() {
            Ok(Ok(chunk)) => (self.buffer.push_str(&chunk), true).1,
            Ok(Err(why)) => (self.failure = Some(why), false).1,
            Err(_) => false,
        }
    }

    /// The next byte that is not a space or a separator.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.buffer.as_bytes().get(self.at).copied() {
                Some(b',' | b':' | b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                Some(byte) => return Some(byte),
                None if self.refill() => {}
                None => return None,
            }
        }
    }

    pub fn skip_mark(&mut self) {
        self.at = self.buffer.ceil_char_boundary(self.at + 1);
    }

    /// Gives `parse` more and more of the text until it has a whole value. It returns a result and a length.
    pub fn read<T>(&mut self, mut parse: impl FnMut(&str) -> Result<(T, usize), Fault>) -> Result<T, Fault> {
        loop {
            match parse(&self.buffer[self.at..]) {
                Ok((value, length)) => return (self.at += length, Ok(value)).1,
                Err(Fault::Cut) if self.buffer.len() - self.at > LARGEST_VALUE => return Err(Fault::Invalid),
                Err(Fault::Cut) if self.refill() => {}
                Err(fault) => return Err(fault),
            }
        }
    }

    pub fn value<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, Fault> {
        self.peek();
        self.read(|text| first_value(text))
    }

    /// Leaves a bad item of a list of objects: goes to the next object that follows `},`, or to a `]`
    /// that follows two closing braces or a line that has only one.
    /// Returns what it passed, unless that was very long.
    pub fn skip_bad_item(&mut self) -> String {
        let (mut last, mut line, mut passed) = ([0; 2], 0, Vec::new());
        while self.at < self.buffer.len() || self.refill() {
            let Some(&byte) = self.buffer.as_bytes().get(self.at) else { continue };
            match (last, byte) {
                ([b'}', b','], b'{') | ([b'}', b'}'], b']') => break,
                ([_, b'}'], b']') if line <= 1 => break,
                (_, b'\n') => line = 0,
                _ if byte.is_ascii_whitespace() => {}
                _ => (last, line) = ([last[1], byte], line + 1),
            }
            passed.extend((passed.len() < CHUNK as usize).then_some(byte));
            self.at += 1;
        }
        String::from_utf8_lossy(&passed).into_owned()
    }
}
