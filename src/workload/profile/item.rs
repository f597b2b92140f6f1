//! Values that remember where they came from, and their readings as counts, sizes and times.

use std::ops::{Range, RangeInclusive};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Fault, Result};
use crate::model::{Nanos, nanos, text, units};

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Number(f64),
    Flag(bool),
    List(Vec<Item>),
    /// Each key, its place, and its value.
    Table(Vec<(String, Range<usize>, Item)>),
}

#[derive(Clone, Debug)]
pub enum Origin {
    File(Range<usize>),
    /// The whole `KEY=VALUE` of a `--set`.
    Setting(String),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Value,
    pub origin: Origin,
}

/// The value of each parameter.
pub type Scope = Vec<(String, Item)>;

/// A table whose keys are all known, and whose `"$name"` values stand for parameters.
pub struct Table<'a> {
    pub item: &'a Item,
    pub scope: &'a Scope,
}

impl Item {
    pub fn parse(text: &str) -> Result<Item> {
        let table = DeTable::parse(text)
            .map_err(|error| Fault { place: error.span(), message: format!("not valid TOML: {}", error.message()) })?;
        Ok(Item::from_toml(&Spanned::new(0..0, DeValue::Table(table.into_inner()))))
    }

    fn from_toml(spanned: &Spanned<DeValue>) -> Item {
        let value = match spanned.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(n) => {
                Value::Number(i128::from_str_radix(n.as_str(), n.radix()).map_or(f64::INFINITY, |n| n as f64))
            }
            DeValue::Float(number) => Value::Number(number.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Datetime(date) => Value::Text(date.to_string()),
            DeValue::Array(items) => Value::List(items.iter().map(Item::from_toml).collect()),
            DeValue::Table(table) => Value::Table(
                table
                    .iter()
                    .map(|(key, value)| (key.get_ref().to_string(), key.span(), Item::from_toml(value)))
                    .collect(),
            ),
        };
        Item { value, origin: Origin::File(spanned.span()) }
    }

    /// A value as it is typed on a command line, without quotes.
    pub fn typed(text: &str, origin: Origin) -> Item {
        let text = text.trim().trim_matches(['"', '\'']);
        let flag = text.to_lowercase().parse().map(Value::Flag);
        let value = flag
            .or_else(|_| text.replace('_', "").parse().map(Value::Number))
            .unwrap_or_else(|_| Value::Text(text.to_owned()));
        Item { value, origin }
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        match &self.origin {
            Origin::File(place) => Fault { place: Some(place.clone()), message: message.into() },
            Origin::Setting(setting) => Fault { place: None, message: format!("--set {setting}: {}", message.into()) },
        }
    }

    fn expected(&self, what: &str) -> Fault {
        let found = match &self.value {
            Value::List(items) if items.is_empty() => "an empty list".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
            Value::Number(number) => number.to_string(),
            _ => self.json().to_string(),
        };
        self.fault(format!("expected {what}, found {found}"))
    }

    pub fn json(&self) -> serde_json::Value {
        match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Number(number) if number.fract() == 0.0 && number.abs() < 9e15 => (*number as i64).into(),
            Value::Number(number) => (*number).into(),
            Value::Flag(flag) => (*flag).into(),
            Value::List(_) | Value::Table(_) => serde_json::Value::Null,
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Item> {
        self.entries().ok()?.iter().find(|(name, ..)| name == key).map(|(.., item)| item)
    }

    pub fn entries(&self) -> Result<&[(String, Range<usize>, Item)]> {
        if let Value::Table(entries) = &self.value { Ok(entries) } else { Err(self.expected("a table")) }
    }

    pub fn table<'a>(&'a self, scope: &'a Scope, keys: &[&str]) -> Result<Table<'a>> {
        match self.entries()?.iter().find(|(key, ..)| !keys.contains(&key.as_str())) {
            None => Ok(Table { item: self, scope }),
            Some((key, place, _)) => Err(Fault {
                place: Some(place.clone()),
                message: format!("unknown key `{key}`; {}", text::suggest(key, keys.iter().copied())),
            }),
        }
    }

    /// The parameter that this names, or else this.
    pub fn resolved<'a>(&'a self, scope: &'a Scope) -> Result<&'a Item> {
        let Some(name) = self.text().ok().and_then(|text| text.strip_prefix('$')) else { return Ok(self) };
        let advice = || text::suggest(name, scope.iter().map(|(name, _)| name.as_str()));
        let found = scope.iter().find(|(known, _)| known == name).map(|(_, item)| item);
        found.ok_or_else(|| self.fault(format!("there is no parameter `{name}`; {}", advice())))
    }

    pub fn list(&self) -> Result<&[Item]> {
        match &self.value {
            Value::List(items) if !items.is_empty() => Ok(items),
            _ => Err(self.expected("a list of one or more items")),
        }
    }

    /// The items of a list, or a lone value as a list of one.
    pub fn one_or_more(&self) -> Result<&[Item]> {
        if matches!(self.value, Value::List(_)) { self.list() } else { Ok(std::slice::from_ref(self)) }
    }

    pub fn text(&self) -> Result<&str> {
        if let Value::Text(text) = &self.value { Ok(text) } else { Err(self.expected("text in quotes")) }
    }

    pub fn plain_text(&self) -> Option<String> {
        self.text().ok().map(str::to_owned)
    }

    pub fn is(&self, word: &str) -> bool {
        self.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    /// What a name stands for, in any letter case.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.plain_text().unwrap_or_else(|| self.json().to_string());
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given.trim())).map(|&(_, choice)| choice);
        found.ok_or_else(|| {
            self.fault(format!(
                "unknown {what} `{given}`; {}",
                text::suggest(&given, choices.iter().map(|&(name, _)| name))
            ))
        })
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice("value", &[("true", true), ("false", false)])
    }

    pub fn number(&self) -> Result<f64> {
        let number = match &self.value {
            Value::Number(number) => Some(*number),
            Value::Text(text) => text.trim().parse().ok(),
            _ => None,
        };
        number.filter(|number| number.is_finite()).ok_or_else(|| self.expected("a number"))
    }

    pub fn count(&self, allowed: RangeInclusive<u64>) -> Result<u64> {
        let whole =
            self.number().ok().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u64);
        let [least, most] = [allowed.start(), allowed.end()].map(|&bound| units::count(bound as f64));
        whole
            .filter(|count| allowed.contains(count))
            .ok_or_else(|| self.expected(&format!("a whole number from {least} to {most}")))
    }

    /// A percentage, such as `"25%"`.
    pub fn share(&self) -> Option<f64> {
        let percent: f64 = self.text().ok()?.trim().strip_suffix('%')?.trim().parse().ok()?;
        (percent.is_finite() && percent >= 0.0).then_some(percent / 100.0)
    }

    pub fn bytes(&self, least: u64) -> Result<u64> {
        const MOST: u64 = 1 << 50;
        let spelled = || self.text().ok()?.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.0);
        let bytes = self.count(0..=MOST).ok().or_else(spelled).filter(|bytes| (least..=MOST).contains(bytes));
        bytes.ok_or_else(|| self.expected(&format!("a size such as 4096 or \"64 MiB\", from {least} B to 1 PiB")))
    }

    pub fn duration(&self) -> Result<Nanos> {
        const YEAR: Nanos = 366 * 86_400 * 1_000_000_000;
        let parsed = self.text().ok().and_then(|text| humantime::parse_duration(text).ok()).map(nanos);
        let zero = || self.count(0..=0).ok();
        parsed
            .or_else(zero)
            .filter(|&time| time <= YEAR)
            .ok_or_else(|| self.expected("a time with its unit, such as \"10 ms\", of at most a year"))
    }
}

impl<'a> Table<'a> {
    pub fn optional(&self, key: &str) -> Result<Option<&'a Item>> {
        self.item.entry(key).map(|item| item.resolved(self.scope)).transpose()
    }

    pub fn required(&self, key: &str) -> Result<&'a Item> {
        self.optional(key)?.ok_or_else(|| self.item.fault(format!("the key `{key}` is missing")))
    }
}
