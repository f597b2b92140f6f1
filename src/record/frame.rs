//! The envelope around a block: a sync marker, a length and checksums.

use std::cell::RefCell;
use std::io;

use super::codec::{self, Input, Output};
use super::{Block, Node, TOP_LEVEL};
use crate::model::{Id, Span};

pub const FORMAT_VERSION: u32 = 1;
pub const MAGIC: &[u8; 12] = b"\x89DROPOFF\r\n\x1a\n";
/// The magic bytes and the format version.
pub const HEADER_BYTES: u64 = 16;

pub const SYNC: &[u8; 4] = b"\xf0\x9d\x8b\xd4";
pub const ENVELOPE_BYTES: usize = 16;
/// The largest block, compressed or not: room for about a million threads.
const LARGEST_BLOCK: usize = 256 << 20;

pub fn header() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

/// A frame whose checksums hold.
pub struct Frame {
    pub node: Node,
    /// The offset of the block before this one in time that had no parent yet.
    pub previous: Option<u64>,
    body: Vec<u8>,
    block_at: usize,
}

impl Frame {
    pub(super) fn encode(node: Node, previous: Option<u64>, compressed: &[u8]) -> Vec<u8> {
        let mut body = Output::default();
        let (span, back) = (node.span, previous.map_or(0, |previous| node.offset - previous));
        for number in [node.level.into(), back, span.start, span.length(), span.start - node.reach] {
            body.number(number);
        }
        body.0.extend_from_slice(compressed);
        let mut bytes = [*SYNC, (body.0.len() as u32).to_le_bytes(), crc32fast::hash(&body.0).to_le_bytes()].concat();
        bytes.extend(envelope_checksum(node.offset, &bytes));
        bytes.extend(body.0);
        bytes
    }

    /// Reads the frame at `offset` through `read`, which fills a buffer from an offset.
    pub(super) fn read(offset: u64, end: u64, read: impl Fn(&mut [u8], u64) -> io::Result<()>) -> Option<Frame> {
        let mut envelope = [[0; 4]; 4];
        read(envelope.as_flattened_mut(), offset).ok()?;
        let [sync, length, body_checksum, checksum] = envelope;
        let (body_at, length) = (offset + ENVELOPE_BYTES as u64, u32::from_le_bytes(length) as usize);
        let sound = sync == *SYNC && checksum == envelope_checksum(offset, envelope[..3].as_flattened());
        if !sound || length > LARGEST_BLOCK || body_at + length as u64 > end {
            return None;
        }
        let mut body = vec![0; length];
        read(&mut body, body_at).ok()?;
        if crc32fast::hash(&body).to_le_bytes() != body_checksum {
            return None;
        }
        let mut input = Input(&body);
        let level = input.number()?.try_into().ok().filter(|&level| level <= TOP_LEVEL)?;
        let previous = Some(offset.checked_sub(input.number()?)?).filter(|&previous| previous < offset);
        let start = input.time()?;
        let span = Span::new(start, start + input.time()?);
        let node = Node { offset, level, span, reach: start.checked_sub(input.number()?)? };
        Some(Frame { node, previous, block_at: length - input.0.len(), body })
    }

    /// The offset just past this frame.
    pub fn end(&self) -> u64 {
        self.node.offset + (ENVELOPE_BYTES + self.body.len()) as u64
    }

    /// Decodes the block, passing the id, revision and JSON of each subject in it to `define`.
    pub fn block(&self, define: impl FnMut(Id, u64, &[u8])) -> Option<Block> {
        thread_local! {
            static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
        }
        let compressed = &self.body[self.block_at..];
        let size = zstd::zstd_safe::get_frame_content_size(compressed).ok()??;
        let size = usize::try_from(size).ok().filter(|&size| size <= LARGEST_BLOCK)?;
        let bytes = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(compressed, size)).ok()?;
        codec::decode(self.node, &bytes, define)
    }
}

/// Covers the offset too, so that a frame counts only in the place where it was written.
fn envelope_checksum(offset: u64, envelope: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(envelope);
    hasher.finalize().to_le_bytes()
}
