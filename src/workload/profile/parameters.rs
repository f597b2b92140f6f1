//! A profile's named parameters: their defaults, what `--set` changes, and their combinations.

use super::item::{Item, Origin, Scope, Value};
use super::{Fault, Hardware, Result};
use crate::model::{text, units};

const MOST_POINTS: f64 = 1000.0;

/// Each parameter with its values. Several values are run one after another.
pub struct Parameters(Vec<(String, Vec<Item>)>);

impl Parameters {
    pub fn read(table: Option<&Item>, settings: &[String], hardware: Hardware) -> Result<Self> {
        let mut parameters = Vec::new();
        for (name, _, item) in table.map_or(Ok(&[][..]), Item::entries)? {
            let no_parameters = Scope::new();
            let default = if item.entries().is_ok() {
                let table = item.table(&no_parameters, &["default", "gpu"])?;
                let default = table.required("default")?;
                table.item.entry("gpu").filter(|_| hardware.is_gpu).unwrap_or(default)
            } else {
                item
            };
            parameters.push((name.clone(), default.one_or_more()?.to_vec()));
        }
        for setting in settings {
            let fault = |message: String| Fault { place: None, message: format!("--set {setting}: {message}") };
            let (name, values) = setting.split_once('=').ok_or_else(|| fault("expected KEY=VALUE".to_owned()))?;
            let Some(index) = parameters.iter().position(|(known, _)| known == name.trim()) else {
                let advice = text::suggest(name, parameters.iter().map(|(name, _)| name.as_str()));
                return Err(fault(format!("there is no parameter `{name}`; {advice}")));
            };
            let values: Vec<_> = values.trim().trim_matches(['[', ']']).split(',').collect();
            if values
                .iter()
                .skip(1)
                .any(|value| value.len() == 3 && value.starts_with('0') && value.parse::<u32>().is_ok())
            {
                return Err(fault("a comma separates the values of a list; write the number without it".to_owned()));
            }
            parameters[index].1 =
                values.iter().map(|value| Item::typed(value, Origin::Setting(setting.clone()))).collect();
        }
        for (_, values) in &mut parameters {
            *values = values.iter().map(|item| expand(item, hardware.units)).collect::<Result<Vec<_>>>()?.concat();
        }
        match parameters
            .iter()
            .flat_map(|(_, values)| values)
            .find(|item| matches!(item.value, Value::List(_) | Value::Table(_)))
        {
            Some(nested) => Err(nested.fault("a parameter's values must be numbers, text, true or false")),
            None => Ok(Self(parameters)),
        }
    }

    /// The last that has several values.
    pub fn swept(&self) -> Option<String> {
        self.0.iter().rfind(|(_, values)| values.len() > 1).map(|(name, _)| name.clone())
    }

    /// Every combination, with the last parameter changing fastest.
    pub fn points(self) -> Result<Vec<Scope>> {
        let size: f64 = self.0.iter().map(|(_, values)| values.len() as f64).product();
        if size > MOST_POINTS {
            let message = format!(
                "the parameters make {} combinations, and at most {} can run; shorten their lists",
                units::count(size),
                units::count(MOST_POINTS)
            );
            return Err(Fault { place: None, message });
        }
        let mut points = vec![Scope::new()];
        for (name, values) in self.0 {
            let extend =
                |point: &Scope, value: &Item| point.iter().cloned().chain([(name.clone(), value.clone())]).collect();
            points = points.iter().flat_map(|point| values.iter().map(|value| extend(point, value))).collect();
        }
        Ok(points)
    }
}

/// The values of a range, such as `1..8`, `0..100 +25` or `32..all x2`, with both its ends. Anything else is one value.
fn expand(item: &Item, units: u32) -> Result<Vec<Item>> {
    let number = |text: &str| {
        let part = Item::typed(text, item.origin.clone());
        if part.is("all") {
            Some(units.into())
        } else {
            part.number().ok().or_else(|| part.bytes(0).ok().map(|bytes| bytes as f64))
        }
    };
    let parts = item.text().ok().and_then(|text| text.split_once(".."));
    let Some((first, rest)) = parts.and_then(|(first, rest)| Some((number(first)?, rest.trim_start_matches('='))))
    else {
        return Ok(vec![item.clone()]);
    };
    let (last, factor, step) = match (rest.split_once(['x', 'X', '*']), rest.split_once('+')) {
        (Some((last, factor)), _) => (last, number(factor), Some(0.0)),
        (_, Some((last, step))) => (last, Some(1.0), number(step)),
        _ => (rest, Some(1.0), Some(1.0)),
    };
    let rises =
        |&((last, factor), step): &((f64, f64), f64)| last >= first && factor >= 1.0 && first * factor + step > first;
    let Some(((last, factor), step)) = number(last).zip(factor).zip(step).filter(rises) else {
        return Err(item.fault("expected a rising range, such as 1..8, \"0..100 +25\" or \"32..1024 x2\""));
    };
    let steps = if factor > 1.0 { (last / first).log(factor) } else { (last - first) / step };
    let count = (steps - 1e-9).ceil().max(0.0);
    if count >= MOST_POINTS {
        return Err(item.fault(format!(
            "this range has {} values, and at most {} can run; take larger steps",
            units::count(count + 1.0),
            units::count(MOST_POINTS)
        )));
    }
    // Rounding keeps 0.1 + 0.2 readable.
    let values = (0..count as i32)
        .map(|index| ((first * factor.powi(index) + step * f64::from(index)) * 1e9).round() / 1e9)
        .chain([last]);
    Ok(values.map(|value| Item { value: Value::Number(value), origin: item.origin.clone() }).collect())
}
