//! A program or library: its unwind tables and the names of its functions.

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use gimli::UnwindSection;
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::model::text::demangled;

type Contents = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A part of a file that is in memory.
#[derive(Clone)]
pub struct Bytes(Contents, Range<usize>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref().get(self.1.clone()).unwrap_or_default()
    }
}

pub struct Binary {
    pub name: Arc<str>,
    contents: Contents,
    /// Each loaded part of the file, with its address.
    segments: Vec<(Range<u64>, u64)>,
    sections: framehop::ExplicitModuleSectionInfo<Bytes>,
    /// Sorted, and read only when a name is first asked for.
    symbols: OnceLock<Vec<(Range<u64>, Bytes)>>,
}

pub fn map(file: &File) -> Option<Contents> {
    // SAFETY: it is code that the job has mapped too. Linkers and installers replace such files, and do not rewrite them.
    Some(Arc::new(unsafe { Mmap::map(file) }.ok()?))
}

fn symbols_of(contents: &Contents) -> Vec<(Range<u64>, Bytes)> {
    let all = (**contents).as_ref();
    let Ok(file) = object::File::parse(all) else { return Vec::new() };
    let functions = file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
    let entry = |symbol: object::Symbol| {
        let name = symbol.name_bytes().ok().filter(|name| !name.is_empty())?;
        let at = name.as_ptr() as usize - all.as_ptr() as usize;
        Some((
            symbol.address()..symbol.address().saturating_add(symbol.size()),
            Bytes(contents.clone(), at..at + name.len()),
        ))
    };
    functions.filter_map(entry).collect()
}

impl Binary {
    pub fn new(name: Arc<str>, contents: Contents) -> Option<Self> {
        let file = object::File::parse((*contents).as_ref()).ok()?;
        let section = |name| {
            let section = file.section_by_name(name)?;
            let (at, length) = section.file_range()?;
            Some((
                section.address()..section.address().saturating_add(length),
                Bytes(contents.clone(), at as usize..at.saturating_add(length) as usize),
            ))
        };
        let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr), (text_svma, _), (got_svma, _)] =
            [".eh_frame", ".eh_frame_hdr", ".text", ".got"].map(|name| section(name).unzip());
        let sections = framehop::ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma,
            unwind_info: None,
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        let part = |segment: object::Segment| {
            (segment.file_range().0..segment.file_range().0.saturating_add(segment.file_range().1), segment.address())
        };
        let segments = file.segments().map(part).collect();
        Some(Self { name, contents: contents.clone(), segments, sections, symbols: OnceLock::new() })
    }

    /// The file's own address for a place in it.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments
            .iter()
            .find(|(part, _)| part.contains(&offset))
            .map(|(part, address)| address.wrapping_add(offset - part.start))
    }

    pub fn bytes(&self, offsets: Range<u64>) -> &[u8] {
        (*self.contents).as_ref().get(offsets.start as usize..offsets.end as usize).unwrap_or_default()
    }

    /// `bias` is what a process adds to the file's addresses.
    pub fn module(&self, mapped: Range<u64>, bias: u64) -> framehop::Module<Bytes> {
        framehop::Module::new(String::new(), mapped, bias, self.sections.clone())
    }

    fn read_symbols(&self) -> Vec<(Range<u64>, Bytes)> {
        let debug_file = || {
            let id = object::File::parse((*self.contents).as_ref()).ok()?.build_id().ok()??;
            let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
            map(&File::open(format!("/usr/lib/debug/.build-id/{}/{}.debug", hex.get(..2)?, &hex[2..])).ok()?)
        };
        let mut symbols: Vec<_> = [self.contents.clone()]
            .into_iter()
            .chain(debug_file())
            .flat_map(|contents| symbols_of(&contents))
            .collect();
        symbols.sort_unstable_by_key(|(range, _)| range.start);
        symbols
    }

    /// With no symbol, the unwind tables still tell where the function starts.
    fn start_of_function(&self, address: u64) -> Option<u64> {
        let sections = &self.sections;
        let bases = gimli::BaseAddresses::default()
            .set_eh_frame_hdr(sections.eh_frame_hdr_svma.as_ref()?.start)
            .set_eh_frame(sections.eh_frame_svma.as_ref()?.start);
        let header =
            gimli::EhFrameHdr::new(sections.eh_frame_hdr.as_ref()?, gimli::NativeEndian).parse(&bases, 8).ok()?;
        let frames = gimli::EhFrame::new(sections.eh_frame.as_ref()?, gimli::NativeEndian);
        Some(
            header
                .table()?
                .fde_for_address(&frames, &bases, address, gimli::EhFrame::cie_from_offset)
                .ok()?
                .initial_address(),
        )
    }

    pub fn function_at(&self, address: u64) -> String {
        let symbols = self.symbols.get_or_init(|| self.read_symbols());
        let before = &symbols[..symbols.partition_point(|(range, _)| range.start <= address)];
        let aliases =
            before.iter().rev().take_while(|(range, _)| Some(range.start) == before.last().map(|last| last.0.start));
        // Of several names, the public one.
        let plainest = aliases
            .filter(|(range, _)| range.contains(&address))
            .map(|(_, name)| &name[..])
            .min_by_key(|name| (name.starts_with(b"_"), name.len(), *name));
        match plainest.map(String::from_utf8_lossy) {
            Some(symbol) => readable(&symbol),
            None => format!("{}+{:#x}", self.name, self.start_of_function(address).unwrap_or(address)),
        }
    }
}

/// Without its version, or the marks of the compiler's copies, as in `solve.constprop.0`.
fn readable(symbol: &str) -> String {
    const COPIES: [&str; 7] = ["@", ".constprop.", ".isra.", ".part.", ".cold", ".llvm.", ".lto_priv."];
    let symbol = COPIES.iter().fold(symbol, |symbol, mark| symbol.split(mark).next().unwrap_or(symbol));
    // Rust's older names are valid C++ too, and end in a hash.
    let is_rust = symbol.starts_with("_R")
        || symbol.len().checked_sub(20).and_then(|at| symbol.get(at..)).is_some_and(|end| end.starts_with("17h"));
    match rustc_demangle::try_demangle(symbol) {
        Ok(name) if is_rust => format!("{name:#}"),
        _ => demangled(symbol).into_owned(),
    }
}
