//! The buffers that CUPTI fills, of which there are only so many.

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Small, since CUPTI holds back a buffer until its last kernel has finished.
const WORDS: usize = (64 << 10) / 8;
/// 64 MiB: a second of the fastest program.
const MOST: usize = 1024;

type Words = Box<[u64; WORDS]>;

pub struct Full {
    words: Words,
    length: usize,
}

impl Full {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the words are initialised, and `length` is within them.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.length) }
    }
}

struct Stock {
    empty: Vec<Words>,
    full: Vec<Full>,
    made: usize,
    dropped: u64,
}

static STOCK: Mutex<Stock> = Mutex::new(Stock { empty: Vec::new(), full: Vec::new(), made: 0, dropped: 0 });

fn stock() -> MutexGuard<'static, Stock> {
    STOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// With no buffer, CUPTI drops the record and counts it.
pub extern "C" fn requested(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    let mut stock = stock();
    let words = stock.empty.pop().or_else(|| {
        stock.made += usize::from(stock.made <= MOST);
        (stock.made <= MOST).then(|| vec![0; WORDS].try_into().ok()).flatten()
    });
    (*buffer, *size) = words.map_or((std::ptr::null_mut(), 0), |words| (Box::into_raw(words).cast(), WORDS * 8));
    *most_records = 0;
}

/// # Safety
/// `buffer` is null, or came from [`requested`] and is CUPTI's no longer.
pub unsafe extern "C" fn completed(_context: *mut c_void, _stream: u32, buffer: *mut u8, _size: usize, length: usize) {
    if !buffer.is_null() {
        // SAFETY: as above.
        stock().full.push(Full { words: unsafe { Box::from_raw(buffer.cast()) }, length: length.min(WORDS * 8) });
    }
}

pub fn take_full() -> Vec<Full> {
    std::mem::take(&mut stock().full)
}

pub fn give_back(buffer: Full) {
    stock().empty.push(buffer.words);
}

/// For a record that came without its times.
pub fn count_dropped() {
    stock().dropped += 1;
}

pub fn take_dropped() -> u64 {
    std::mem::take(&mut stock().dropped)
}
