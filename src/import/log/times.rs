//! A log's timestamps, as nvidia-smi, `date` and spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

const DATES: [&str; 8] =
    ["%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%Y%m%d"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
const DAY: i64 = 86_400_000_000_000;

#[derive(Default)]
pub struct Times {
    /// Once a date has shown which of its first two numbers is the day.
    is_day_first: Option<bool>,
    /// The last date that could be read either way, and whether there was another before it.
    pub ambiguous: Option<(String, bool)>,
    /// Some time came with no date.
    pub lacks_dates: bool,
    last_time_of_day: i64,
}

impl Times {
    /// Nanoseconds since 1970. A time with no zone is taken as local.
    pub fn read(&mut self, text: &str) -> Option<i64> {
        if !text.contains(':') {
            let seconds = text.replace(',', ".").parse::<f64>().ok().filter(|&number| number >= 0.0)?;
            // Past the year 5000 it is milliseconds.
            return Some((seconds * if seconds > 1e11 { 1e6 } else { 1e9 }) as i64).filter(|&time| time < 1 << 62);
        }
        let stamp = text
            .parse::<jiff::Timestamp>()
            .ok()
            .map_or_else(|| self.local(text), |stamp| stamp.as_nanosecond().try_into().ok());
        stamp.filter(|time| (0..1 << 62).contains(time))
    }

    fn local(&mut self, text: &str) -> Option<i64> {
        let (date, time) = text.split_at(text[..text.find(':')?].rfind([' ', 'T', '_']).map_or(0, |at| at + 1));
        let time = time.replace(',', ".");
        let time = TIMES.iter().find_map(|format| Time::strptime(format, &time).ok())?;
        if date.is_empty() {
            let of_day = time.duration_since(Time::midnight()).as_nanos() as i64;
            let days = (self.last_time_of_day - of_day + DAY / 2).div_euclid(DAY).max(0);
            (self.lacks_dates, self.last_time_of_day) = (true, of_day.saturating_add(days.saturating_mul(DAY)));
            return Some(self.last_time_of_day);
        }
        let moment = DateTime::from_parts(self.date(date[..date.len() - 1].trim_end_matches([',', ' ']))?, time);
        TimeZone::system().to_timestamp(moment).ok()?.as_nanosecond().try_into().ok()
    }

    fn date(&mut self, text: &str) -> Option<Date> {
        let parse = |format: &str| {
            strtime::parse(format, text).and_then(|date| date.to_date()).ok().filter(|date| date.year() >= 1970)
        };
        if let Some(date) = DATES.iter().find_map(|format| parse(format)) {
            return Some(date);
        }
        let either = |order: [&str; 2]| {
            ["/", "-"]
                .iter()
                .flat_map(|mark| ["%Y", "%y"].map(|year| [order[0], order[1], year].join(mark)))
                .find_map(|format| parse(&format))
        };
        match (either(["%d", "%m"]), either(["%m", "%d"]), self.is_day_first) {
            (Some(day_first), Some(month_first), None) if day_first != month_first => {
                if self.ambiguous.as_ref().is_none_or(|(known, _)| known != text) {
                    self.ambiguous = Some((text.to_owned(), self.ambiguous.is_some()));
                }
                Some(month_first)
            }
            (Some(day_first), Some(month_first), is_day_first) => {
                Some(if is_day_first == Some(true) { day_first } else { month_first })
            }
            (day_first, month_first, _) => {
                let date = day_first.or(month_first)?;
                // An earlier date was then read the wrong way round.
                self.ambiguous.iter_mut().for_each(|(_, matters)| *matters |= day_first.is_some());
                self.is_day_first = Some(day_first.is_some());
                Some(date)
            }
        }
    }
}
