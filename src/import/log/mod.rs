//! The logs of `nvidia-smi --query-gpu` and `nvidia-smi dmon`: their lines, headers and rows.

mod columns;
mod polls;
mod times;

use std::io::BufRead;

use anyhow::bail;

use super::Unrecognised;
use crate::model::text::shorten;
use crate::model::{throttle_shares, units};
use crate::timeline::Timeline;
use columns::{Column, figure, is_absent};
use polls::{Polls, Row};
use times::Times;

const LONGEST_LINE: usize = 1 << 20;
/// Lines that may come before the header.
const PREAMBLE: usize = 200;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// Stands for any run of spaces.
const SPACES: u8 = b' ';

struct Layout {
    separator: u8,
    columns: Vec<Column>,
    /// Made once, since that takes far longer than reading a line.
    splitter: csv_core::Reader,
}

impl Layout {
    fn new(separator: u8, columns: Vec<Column>) -> Self {
        Self { separator, columns, splitter: csv_core::ReaderBuilder::new().delimiter(separator).build() }
    }

    fn of_header(line: &str) -> Option<Self> {
        let mut layout = Layout::new(separator_of(line), Vec::new());
        let (names, is_dmon) = (layout.cells(line.trim_start_matches('#')), line.starts_with('#'));
        layout.columns = names.iter().map(|name| Column::named(name, is_dmon)).collect();
        // A title may happen to use a column's name.
        let is_title = layout.separator == SPACES && !is_dmon && layout.columns.first() == Some(&Column::Other);
        (layout.has_figures() && !is_title).then_some(layout)
    }

    fn has_figures(&self) -> bool {
        self.columns.iter().any(|column| matches!(column, Column::Figure(..)))
    }

    fn cells(&mut self, line: &str) -> Vec<String> {
        if self.separator == SPACES {
            return line.split_whitespace().map(str::to_owned).collect();
        }
        let (mut bytes, mut ends) = (vec![0; line.len() + 1], vec![0; line.len() + 2]);
        self.splitter.reset();
        let (.., count) = self.splitter.read_record(format!("{line}\n").as_bytes(), &mut bytes, &mut ends);
        let cell = |start: &mut usize, &end: &usize| {
            let text = String::from_utf8_lossy(&bytes[std::mem::replace(start, end)..end]);
            Some(text.trim().trim_matches('"').trim().to_owned())
        };
        ends[..count].iter().scan(0, cell).collect()
    }

    fn row(&mut self, line: &str, times: &mut Times) -> Option<Row> {
        let (cells, mut row, mut moment) = (self.cells(line), Row::default(), [""; 2]);
        if cells.len() < self.columns.iter().rposition(|column| *column != Column::Other)? + 1 {
            return None;
        }
        for (column, cell) in self.columns.iter().zip(&cells) {
            match *column {
                Column::Date => moment[0] = cell,
                Column::Time => moment[1] = cell,
                Column::Figure(metric, unit) => {
                    row.figures.push((metric, if is_absent(cell) { None } else { Some(figure(cell, metric, unit)?) }));
                }
                _ if is_absent(cell) => {}
                Column::Index => row.index = Some(cell.trim_end_matches(".0").parse::<u32>().ok()?),
                Column::Uuid => row.uuid = Some(cell.clone()),
                Column::Bus => row.bus = Some(cell.clone()),
                Column::Name => row.name = Some(cell.clone()),
                Column::Reasons => {
                    let mask = u64::from_str_radix(cell.trim_start_matches("0x"), 16).ok()?;
                    row.figures.extend(throttle_shares(mask).map(|(metric, share)| (metric, Some(share))));
                }
                Column::Other => {}
            }
        }
        if self.columns.contains(&Column::Time) {
            row.time = Some(times.read(moment.join(" ").trim())?);
        }
        Some(row)
    }
}

fn separator_of(line: &str) -> u8 {
    // Commas come last, since they may be decimal marks.
    let found = SEPARATORS.into_iter().rev().find(|&separator| line.as_bytes().contains(&separator));
    found.unwrap_or(if line.starts_with('#') { SPACES } else { b',' })
}

fn looks_like_a_row(line: &str) -> bool {
    let has_unit = line.contains(" %") || line.contains("MiB");
    let is_figures = line.starts_with(|c: char| c.is_ascii_digit()) && !line.contains(|c: char| c.is_lowercase());
    line.len() < 4096 && !line.contains(|c: char| c.is_control() && c != '\t') && (has_unit || is_figures)
}

/// As it was typed, with or without the rest of the command.
fn queried(query: &str) -> anyhow::Result<Vec<Column>> {
    let query = query.rsplit("--query-gpu").next().unwrap_or(query).trim_start_matches(['=', ' ']);
    let names = query.split(" -").next().unwrap_or(query).split(',');
    let columns: Vec<_> = names.map(|name| Column::named(name, false)).collect();
    if !columns.iter().any(|column| matches!(column, Column::Figure(..))) {
        bail!(
            "--columns names no figure that dropoff reads; give the query, as in timestamp,utilization.gpu,memory.used"
        );
    }
    Ok(columns)
}

/// Reads up to the next line end of either kind, leaving that out. Returns whether there was one.
fn next_line(text: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<Option<bool>> {
    line.clear();
    loop {
        let buffer = text.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
        line.extend_from_slice(&buffer[..length]);
        text.consume(length + usize::from(end.is_some()));
        if ending == Some(b'\r') && text.fill_buf().is_ok_and(|rest| rest.starts_with(b"\n")) {
            text.consume(1);
        }
        if end.is_some() || length == 0 || line.len() > LONGEST_LINE {
            return Ok((end.is_some() || !line.is_empty()).then_some(end.is_some()));
        }
    }
}

struct Reader {
    polls: Polls,
    times: Times,
    query: Option<Vec<Column>>,
    layout: Option<Layout>,
    header: String,
    /// Rows that came before any header.
    early: Vec<String>,
    /// The separators in the last row, and whether it ended in a digit.
    shape: Option<(usize, bool)>,
    /// How many rows were bad, and the number and text of the first.
    bad: Option<(usize, usize, String)>,
}

impl Reader {
    fn row(&mut self, line: &str, is_ended: bool) -> Option<()> {
        let layout = self.layout.as_mut()?;
        let separators = line.bytes().filter(|&byte| byte == layout.separator && byte != SPACES).count();
        let shape = (separators, line.ends_with(|c: char| c.is_ascii_digit()));
        // A last row with no line end may have been cut within a number. It is whole if it has its unit.
        let is_cut = !is_ended && self.shape.is_some_and(|usual| usual != shape);
        self.polls.add(layout.row(line, &mut self.times).filter(|_| !is_cut)?);
        self.shape = Some(shape);
        Some(())
    }

    fn line(&mut self, line: &str, number: usize, is_ended: bool) {
        if line == self.header || line.bytes().all(|byte| b",;\t|\" ".contains(&byte)) {
            return;
        }
        if self.row(line, is_ended).is_some() {
            return;
        }
        if let Some(layout) = Layout::of_header(line) {
            (self.layout, self.header) = (Some(layout), line.to_owned());
            // A log that was cut from a longer one starts between two headers. What does not fit was a title.
            std::mem::take(&mut self.early).iter().for_each(|row| _ = self.row(row, true));
        } else if self.layout.is_none() && looks_like_a_row(line) {
            self.layout = self.query.clone().map(|columns| Layout::new(separator_of(line), columns));
            if self.row(line, is_ended).is_none() {
                self.layout = None;
                self.early.push(line.to_owned());
            }
        } else if self.layout.is_some() && !line.starts_with('#') {
            self.bad.get_or_insert_with(|| (0, number, shorten(line, 60))).0 += 1;
        }
    }
}

pub fn read(mut text: impl BufRead, title: String, query: Option<&str>) -> anyhow::Result<Timeline> {
    let (times, layout, header, early, shape, bad) = Default::default();
    let mut reader = Reader {
        polls: Polls::new()?,
        query: query.map(queried).transpose()?,
        times,
        layout,
        header,
        early,
        shape,
        bad,
    };
    let (mut bytes, mut end) = (Vec::new(), None);
    for number in 1.. {
        match next_line(&mut text, &mut bytes) {
            Ok(Some(is_ended)) if reader.layout.is_some() || number <= PREAMBLE => {
                reader.line(String::from_utf8_lossy(&bytes).trim_matches([' ', '\0', '\u{feff}']), number, is_ended);
            }
            read => {
                end = read.err().map(|why| format!("it is cut off or damaged at line {number} ({why})"));
                break;
            }
        }
        if let Some((date, true)) = &reader.times.ambiguous {
            bail!(
                "the date {date} could have its day or its month first, and the log runs past it; write dates as 2026/03/31"
            );
        }
    }
    let Reader { polls, times, layout, early, bad, .. } = reader;
    let bad = bad.map(|(count, first, line)| {
        format!("{} could not be read, the first at line {first} ({line})", units::counted(count, "row"))
    });
    match (layout, early.first().map(|row| shorten(row, 80))) {
        (None, Some(row)) if query.is_some() => {
            bail!("its rows do not fit --columns ({row}); give the query that made it")
        }
        (None, Some(row)) => bail!(
            "it has no header, and dropoff does not guess what its columns are ({row}); give the query that made it, \
             as in --columns timestamp,utilization.gpu,memory.used"
        ),
        (None, None) => bail!(Unrecognised),
        _ if polls.is_empty() => {
            bail!("it has no rows that fit its header{}", bad.map_or(String::new(), |bad| format!(": {bad}")))
        }
        _ => {}
    }
    let has_dates = !times.lacks_dates && times.ambiguous.is_none();
    polls.close(title, has_dates, bad.into_iter().chain(end).reduce(|bad, end| format!("{bad}, and {end}")))
}
