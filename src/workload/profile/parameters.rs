//! A profile's named parameters: their defaults, what `--set` changes, and their combinations.

use super::item::{Item, Origin, Scope, Value};
use super::{Fault, Result};
use crate::model::{text, units};

const MOST_POINTS: f64 = 1000.0;

/// Each parameter with its values. Several values are run one after another.
pub struct Parameters(Vec<(String, Vec<Item>)>);

impl Parameters {
    pub fn read(table: Option<&Item>, settings: &[String], is_gpu: bool) -> Result<Self> {
        let mut parameters = Vec::new();
        for (name, _, item) in table.map_or(Ok(&[][..]), Item::entries)? {
            let no_parameters = Scope::new();
            let default = if item.entries().is_ok() {
                let table = item.table(&no_parameters, &["default", "gpu"])?;
                let default = table.required("default")?;
                table.item.entry("gpu").filter(|_| is_gpu).unwrap_or(default)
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
        match parameters
            .iter()
            .flat_map(|(_, values)| values)
            .find(|item| matches!(item.value, Value::List(_) | Value::Table(_)))
        {
            Some(nested) => Err(nested.fault("a parameter's values must be numbers, text, true or false")),
            None => Ok(Self(parameters)),
        }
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
