//! Collects the samples of an experiment by row and column, and shows them as Markdown or JSON.
//!
//! A cell gets one sample in each round. It is shown as their median, their spread, and a ratio to a reference row.

use std::fmt;

use serde_json::{Map, Value, json};

/// What each column's medians are divided by.
pub enum Reference {
    /// The table has no ratios.
    None,
    /// The lowest median among the rows whose names the function accepts.
    Best(fn(&str) -> bool),
    FirstRow,
}

pub struct Table {
    title: String,
    columns: Vec<&'static str>,
    reference: Reference,
    /// Only this many columns, from the left, get a ratio.
    ratio_columns: usize,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    /// There is one cell for each column.
    cells: Vec<Cell>,
}

#[derive(Clone, Default)]
struct Cell {
    sorted_samples: Vec<f64>,
}

impl Cell {
    /// NaN stands for "does not apply", and is left out.
    fn add(&mut self, sample: f64) {
        if !sample.is_nan() {
            self.sorted_samples.push(sample);
            self.sorted_samples.sort_by(f64::total_cmp);
        }
    }

    /// The median of an empty cell is NaN.
    fn median(&self) -> f64 {
        percentile(&self.sorted_samples, 0.5)
    }
}

/// Returns the sample below which `share` of the samples lie, from 0.0 to 1.0. It is NaN if there are none.
pub fn percentile(sorted: &[f64], share: f64) -> f64 {
    let Some(last_index) = sorted.len().checked_sub(1) else {
        return f64::NAN;
    };
    let index = (sorted.len() as f64 * share) as usize;
    sorted[index.min(last_index)]
}

impl Table {
    pub fn new(title: impl Into<String>, columns: &[&'static str], reference: Reference) -> Self {
        Self { title: title.into(), columns: columns.to_vec(), reference, ratio_columns: usize::MAX, rows: Vec::new() }
    }

    /// Shows ratios in only so many columns, from the left.
    pub fn with_ratios_in_first(self, ratio_columns: usize) -> Self {
        Self { ratio_columns, ..self }
    }

    /// Adds one sample to each cell of the row `name`, which is created if it is new, and logs the samples.
    ///
    /// A column gets no sample if `values` has NaN for it, or ends before it.
    pub fn add(&mut self, name: &str, values: &[f64]) {
        eprintln!("  {name}: {values:.2?}");
        let row = self.find_or_add_row(name);
        for (cell, value) in row.cells.iter_mut().zip(values) {
            cell.add(*value);
        }
    }

    fn find_or_add_row(&mut self, name: &str) -> &mut Row {
        if let Some(index) = self.rows.iter().position(|row| row.name == name) {
            return &mut self.rows[index];
        }
        self.rows.push(Row { name: name.to_owned(), cells: vec![Cell::default(); self.columns.len()] });
        self.rows.last_mut().expect("it was just added")
    }

    /// Divides the cell's median by its column's reference. It gives `None` where the table shows no ratio.
    fn ratio(&self, column: usize, cell: &Cell) -> Option<f64> {
        if column >= self.ratio_columns {
            return None;
        }
        let ratio = cell.median() / self.reference_median(column)?;
        ratio.is_finite().then_some(ratio)
    }

    fn reference_median(&self, column: usize) -> Option<f64> {
        let median_of = |row: &Row| row.cells[column].median();
        match self.reference {
            Reference::None => None,
            Reference::Best(is_candidate) => {
                self.rows.iter().filter(|row| is_candidate(&row.name)).map(median_of).reduce(f64::min)
            }
            Reference::FirstRow => self.rows.first().map(median_of),
        }
    }

    pub fn to_json(&self) -> Value {
        let rows: Vec<Value> = self.rows.iter().map(|row| self.row_to_json(row)).collect();
        json!({"title": self.title, "rows": rows})
    }

    fn row_to_json(&self, row: &Row) -> Value {
        let mut columns = Map::new();
        for (column, cell) in row.cells.iter().enumerate() {
            let ratio = self.ratio(column, cell);
            let figures = json!({"median": cell.median(), "samples": cell.sorted_samples, "ratio": ratio});
            columns.insert(self.columns[column].to_owned(), figures);
        }
        json!({"name": row.name, "columns": columns})
    }

    /// Writes a cell in the form ` 1.20 (1.10 to 1.40), 0.85x`, or nothing if it has no samples.
    fn write_cell(&self, f: &mut fmt::Formatter<'_>, column: usize, cell: &Cell) -> fmt::Result {
        let samples = &cell.sorted_samples;
        if samples.is_empty() {
            return Ok(());
        }
        write!(f, " {}", format_figure(cell.median()))?;
        let lowest = format_figure(samples[0]);
        let highest = format_figure(samples[samples.len() - 1]);
        if lowest != highest {
            write!(f, " ({lowest} to {highest})")?;
        }
        if let Some(ratio) = self.ratio(column, cell) {
            write!(f, ", {ratio:.2}x")?;
        }
        Ok(())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}\n", self.title)?;
        writeln!(f, "| | {} |", self.columns.join(" | "))?;
        writeln!(f, "|---|{}", "---|".repeat(self.columns.len()))?;
        for row in &self.rows {
            write!(f, "| {} |", row.name)?;
            for (column, cell) in row.cells.iter().enumerate() {
                self.write_cell(f, column, cell)?;
                write!(f, " |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Shows at least three significant digits, but never more than three decimals.
fn format_figure(value: f64) -> String {
    if value == 0.0 {
        return format!("{value:.0}");
    }
    let magnitude = value.abs().log10().floor() as i32;
    let decimals = (2 - magnitude).clamp(0, 3) as usize;
    format!("{value:.decimals$}")
}
