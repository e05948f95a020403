//! Samples by row and column, shown as medians with their spread and their ratio to a reference.

use std::fmt;

use serde_json::{Value, json};

/// What each column's medians are divided by.
pub enum Reference {
    None,
    /// The lowest median among the rows whose names pass.
    Best(fn(&str) -> bool),
    FirstRow,
}

pub struct Table {
    title: String,
    columns: Vec<&'static str>,
    reference: Reference,
    /// Later columns get no ratio.
    ratio_columns: usize,
    /// Each column's samples, sorted. NaN stands for "does not apply" and is left out.
    rows: Vec<(String, Vec<Vec<f64>>)>,
}

pub fn percentile(sorted: &[f64], share: f64) -> f64 {
    sorted.get((sorted.len() as f64 * share) as usize).or(sorted.last()).copied().unwrap_or(f64::NAN)
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[&'static str], reference: Reference) -> Self {
        Self { title: title.into(), columns: columns.to_vec(), reference, ratio_columns: usize::MAX, rows: Vec::new() }
    }

    pub fn ratios_for(self, ratio_columns: usize) -> Self {
        Self { ratio_columns, ..self }
    }

    pub fn add(&mut self, name: &str, values: &[f64]) {
        eprintln!("  {name}: {values:.2?}");
        let position = self.rows.iter().position(|row| row.0 == name).unwrap_or_else(|| {
            self.rows.push((name.to_owned(), vec![Vec::new(); self.columns.len()]));
            self.rows.len() - 1
        });
        for (samples, value) in self.rows[position].1.iter_mut().zip(values).filter(|(_, value)| !value.is_nan()) {
            samples.push(*value);
            samples.sort_by(f64::total_cmp);
        }
    }

    fn ratio(&self, column: usize, samples: &[f64]) -> Option<f64> {
        let mut medians = self.rows.iter().map(|(name, columns)| (name, percentile(&columns[column], 0.5)));
        let reference = match self.reference {
            Reference::None => None,
            Reference::Best(counts) => {
                medians.filter(|(name, _)| counts(name)).map(|(_, median)| median).reduce(f64::min)
            }
            Reference::FirstRow => medians.next().map(|(_, median)| median),
        };
        Some(percentile(samples, 0.5) / reference?).filter(|ratio| ratio.is_finite() && column < self.ratio_columns)
    }

    pub fn to_json(&self) -> Value {
        let cell = |(column, samples): (usize, &Vec<f64>)| {
            let figures =
                json!({"median": percentile(samples, 0.5), "samples": samples, "ratio": self.ratio(column, samples)});
            (self.columns[column].to_owned(), figures)
        };
        let row = |(name, columns): &(String, Vec<Vec<f64>>)| json!({"name": name, "columns": Value::from_iter(columns.iter().enumerate().map(cell))});
        json!({"title": self.title, "rows": Value::from_iter(self.rows.iter().map(row))})
    }
}

fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2 - value.abs().log10().floor() as i32).clamp(0, 3) as usize };
    format!("{value:.decimals$}")
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\n{}\n\n| | {} |\n|---|{}",
            self.title,
            self.columns.join(" | "),
            "---|".repeat(self.columns.len())
        )?;
        for (name, columns) in &self.rows {
            write!(f, "| {name} |")?;
            for (column, samples) in columns.iter().enumerate() {
                if let (Some(low), Some(high)) =
                    (samples.first().copied().map(figure), samples.last().copied().map(figure))
                {
                    let spread = if low == high { String::new() } else { format!(" ({low} to {high})") };
                    let ratio = self.ratio(column, samples).map_or(String::new(), |ratio| format!(", {ratio:.2}x"));
                    write!(f, " {}{spread}{ratio}", figure(percentile(samples, 0.5)))?;
                }
                write!(f, " |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
