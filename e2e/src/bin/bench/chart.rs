//! Draws line charts over time as SVG, one panel above another, with one legend. All lengths are in SVG's pixels.

use std::fmt::Display;

const COLOURS: [&str; 8] = ["#888888", "#a6761d", "#d7191c", "#e6ab02", "#e7298a", "#7570b3", "#2c7bb6", "#1a9641"];
const PLOT_LEFT: f64 = 50.0;
const PLOT_WIDTH: f64 = 560.0;
const PLOT_HEIGHT: f64 = 190.0;
/// A panel is a plot with its title and its labels.
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 70.0;
/// The time axis starts a little before the backup does.
const FIRST_SECOND: f64 = -2.0;
const MAX_STEPS_ON_AXIS: f64 = 6.0;

#[derive(Clone, Copy)]
pub struct Point {
    /// The time since the backup started.
    pub second: f64,
    /// A point whose value is not finite is not drawn.
    pub value: f64,
}

/// One line of a panel.
pub struct Series {
    pub name: &'static str,
    pub points: Vec<Point>,
}

pub struct Panel {
    pub title: &'static str,
    pub lines: Vec<Series>,
}

/// Returns the text of an SVG file. The legend is the first panel's, so all must have the same lines in the same order.
pub fn draw(panels: &[Panel]) -> String {
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 850 {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"850\" height=\"{height}\" fill=\"white\"/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        svg += &draw_panel(panel, 35.0 + index as f64 * PANEL_HEIGHT);
    }
    for (index, (line, colour)) in panels[0].lines.iter().zip(COLOURS).enumerate() {
        let y = 45.0 + index as f64 * 20.0;
        svg += &draw_text(PLOT_LEFT + PLOT_WIDTH + 16.0, y, &format!("fill=\"{colour}\""), line.name);
    }
    svg + "</svg>\n"
}

fn draw_panel(panel: &Panel, top: f64) -> String {
    let plot = Plot::fitting(&panel.lines, top);
    let mut svg = draw_text(PLOT_LEFT, top - 10.0, "font-weight=\"bold\"", panel.title);
    svg += &plot.draw_axes();
    for (line, colour) in panel.lines.iter().zip(COLOURS) {
        svg += &plot.draw_line(line, colour);
    }
    svg
}

/// The rectangle in which a panel's lines are drawn, and the ranges of its two axes.
struct Plot {
    top: f64,
    last_second: f64,
    highest_value: f64,
}

impl Plot {
    /// Chooses axes that hold every point, with a little room above the highest.
    fn fitting(lines: &[Series], top: f64) -> Self {
        // Neither axis may end at zero, since positions are divided by its end.
        let mut last_second: f64 = 1e-3;
        let mut highest_value: f64 = 1e-3;
        for point in lines.iter().flat_map(|line| &line.points) {
            last_second = last_second.max(point.second);
            highest_value = highest_value.max(point.value);
        }
        Self { top, last_second, highest_value: highest_value * 1.05 }
    }

    fn x(&self, second: f64) -> f64 {
        PLOT_LEFT + PLOT_WIDTH * (second - FIRST_SECOND) / (self.last_second - FIRST_SECOND)
    }

    fn y(&self, value: f64) -> f64 {
        self.top + PLOT_HEIGHT * (1.0 - value / self.highest_value)
    }

    /// Draws the grid and its labels. A label is printed as `f32`, which hides the rounding errors in its tick.
    fn draw_axes(&self) -> String {
        let mut svg = String::new();
        for value in ticks_up_to(self.highest_value) {
            let y = self.y(value);
            svg += &format!("<path d=\"M{PLOT_LEFT} {y:.0}h{PLOT_WIDTH}\" stroke=\"#ddd\"/>\n");
            svg += &draw_text(PLOT_LEFT - 6.0, y + 4.0, "text-anchor=\"end\"", value as f32);
        }
        for second in ticks_up_to(self.last_second) {
            let label = format!("{} s", second as f32);
            svg += &draw_text(self.x(second), self.top + PLOT_HEIGHT + 16.0, "text-anchor=\"middle\"", label);
        }
        svg
    }

    fn draw_line(&self, line: &Series, colour: &str) -> String {
        let finite_points = line.points.iter().filter(|point| point.value.is_finite());
        let positions: Vec<String> =
            finite_points.map(|point| format!("{:.0},{:.0}", self.x(point.second), self.y(point.value))).collect();
        let positions = positions.join(" ");
        format!("<polyline points=\"{positions}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n")
    }
}

/// Returns the round numbers at which to label an axis that runs from zero to `end`.
fn ticks_up_to(end: f64) -> impl Iterator<Item = f64> {
    let step = round_step(end);
    (0..).map(move |index| f64::from(index) * step).take_while(move |tick| *tick <= end)
}

/// Returns the smallest step of 1, 2 or 5 times a power of ten that cuts `span` into few enough parts.
fn round_step(span: f64) -> f64 {
    let power_of_ten = 10f64.powf((span / MAX_STEPS_ON_AXIS).log10().floor());
    for multiple in [1.0, 2.0, 5.0] {
        let step = multiple * power_of_ten;
        if span / step <= MAX_STEPS_ON_AXIS {
            return step;
        }
    }
    10.0 * power_of_ten
}

fn draw_text(x: f64, y: f64, attributes: &str, text: impl Display) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" {attributes}>{text}</text>\n")
}
