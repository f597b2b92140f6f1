//! What a log's columns are, by their names, and what their cells say.

use crate::model::{Metric, Unit, WHOLE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    /// A time of day, with or without its date, or seconds since 1970.
    Time,
    Date,
    Index,
    Uuid,
    Bus,
    Name,
    /// With the unit that the header gives.
    Figure(Metric, Option<f64>),
    /// The driver's mask of reasons for a lowered clock.
    Reasons,
    Other,
}

/// The words that nvidia-smi uses for units, each with its size in those of the metrics.
const UNITS: [(&str, f64); 14] = [
    ("%", WHOLE as f64 / 100.0),
    ("percent", WHOLE as f64 / 100.0),
    ("pct", WHOLE as f64 / 100.0),
    ("bytes", 1.0),
    ("kib", 1024.0),
    ("mib", MIB),
    ("mb", MIB),
    ("gib", 1024.0 * MIB),
    ("gb", 1024.0 * MIB),
    ("w", 1000.0),
    ("watts", 1000.0),
    ("mw", 1.0),
    ("mhz", 1.0),
    ("c", 1.0),
];
const MIB: f64 = 1024.0 * 1024.0;

fn unit(word: &str) -> Option<f64> {
    UNITS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|&(_, size)| size)
}

impl Column {
    /// `mem` is a share of time in `dmon`, and could be anything elsewhere.
    pub fn named(header: &str, is_dmon: bool) -> Column {
        let header = header.to_lowercase();
        let mut words: Vec<_> = header.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let given = words.last().filter(|_| words.len() > 1).and_then(|word| unit(word));
        words.truncate(words.len() - usize::from(given.is_some()));
        let metric = match words.join(".").as_str() {
            "timestamp" | "time" | "datetime" => return Column::Time,
            "date" => return Column::Date,
            "index" | "gpu.index" | "gpu.id" | "gpu" | "idx" if !header.contains('%') && given.is_none() => {
                return Column::Index;
            }
            "uuid" | "gpu.uuid" => return Column::Uuid,
            "pci.bus.id" | "gpu.bus.id" => return Column::Bus,
            "name" | "gpu.name" => return Column::Name,
            "clocks.throttle.reasons.active" | "clocks.event.reasons.active" => return Column::Reasons,
            "utilization.gpu" | "gpu.utilization" | "gpu.util" | "util.gpu" | "sm" => Metric::Utilization,
            "utilization.memory" | "memory.utilization" => Metric::MemoryUtilization,
            "mem" if is_dmon => Metric::MemoryUtilization,
            "memory.used" | "mem.used" | "fb" => Metric::Memory,
            "memory.total" | "mem.total" => Metric::MemoryLimit,
            "memory.reserved" => Metric::MemoryReserved,
            "power.draw" | "power.draw.average" | "power.draw.instant" | "power" | "pwr" => Metric::Power,
            "power.limit" | "enforced.power.limit" => Metric::PowerLimit,
            "temperature.gpu" | "temperature" | "temp" | "gtemp" => Metric::Temperature,
            "clocks.sm" | "clocks.current.sm" | "clocks.gr" | "clocks.current.graphics" | "pclk" => Metric::Frequency,
            "clocks.max.sm" | "clocks.max.gr" | "clocks.max.graphics" => Metric::MaxFrequency,
            "clocks.mem" | "clocks.current.memory" | "mclk" => Metric::MemoryFrequency,
            _ => return Column::Other,
        };
        Column::Figure(metric, given)
    }
}

/// What the driver writes where it has no value.
pub fn is_absent(cell: &str) -> bool {
    let words = ["", "-", "n/a", "na", "nan", "null", "not supported", "err!"];
    cell.starts_with('[') || words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// A cell's value in its metric's unit, if it is a number that the metric can have.
pub fn figure(cell: &str, metric: Metric, header_unit: Option<f64>) -> Option<u64> {
    let (digits, word) = cell.split_at(cell.rfind(|c: char| c.is_ascii_digit())? + 1);
    let (usual, word) = match metric.unit() {
        Unit::Millionths => (WHOLE as f64 / 100.0, word.trim()),
        Unit::Bytes => (MIB, word.trim()),
        Unit::Milliwatts => (1000.0, word.trim()),
        _ => (1.0, word.trim().trim_start_matches('°')),
    };
    let size = if word.is_empty() { header_unit.unwrap_or(usual) } else { unit(word)? };
    // MiB and MHz are whole numbers, so a mark before three digits can only set thousands apart.
    let is_whole = size == MIB || metric.unit() == Unit::Megahertz;
    let mut groups = digits.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let is_grouped =
        is_whole && groups.next().is_some_and(|first| first.len() <= 3) && groups.all(|group| group.len() == 3);
    let plain =
        if is_grouped { digits.matches(|c: char| c.is_ascii_digit()).collect() } else { digits.replace(',', ".") };
    let most = if metric.unit() == Unit::Millionths { WHOLE as f64 } else { 1e16 };
    Some(plain.parse::<f64>().ok()? * size)
        .filter(|value| (0.0..=most).contains(value))
        .map(|value| value.round() as u64)
}
