//! Draws charts of named points as SVG, one panel above another, with one legend. Both axes show ratios, and all lengths
//! are in SVG's pixels.

use std::fmt::Display;

const COLOURS: [&str; 9] =
    ["#888888", "#000000", "#a6761d", "#d7191c", "#e6ab02", "#e7298a", "#7570b3", "#2c7bb6", "#1a9641"];
const PLOT_LEFT: f64 = 50.0;
const PLOT_WIDTH: f64 = 560.0;
const PLOT_HEIGHT: f64 = 190.0;
/// A panel is a plot with its title and its labels.
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 70.0;
const MAX_STEPS_ON_AXIS: f64 = 6.0;

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

/// The points of a panel that have one name and one colour.
pub struct Series {
    pub name: &'static str,
    pub points: Vec<Point>,
}

pub struct Panel {
    pub title: String,
    pub series: Vec<Series>,
    /// The corner of the area that the points should lie in, which is shaded.
    pub aim: Point,
}

/// Returns the text of an SVG file. The legend is the first panel's, so all must have the same series in the same order.
pub fn draw(panels: &[Panel]) -> String {
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 850 {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"850\" height=\"{height}\" fill=\"white\"/>\n"
    );
    for (index, panel) in panels.iter().enumerate() {
        svg += &draw_panel(panel, 35.0 + index as f64 * PANEL_HEIGHT);
    }
    for (index, (series, colour)) in panels[0].series.iter().zip(COLOURS).enumerate() {
        let y = 45.0 + index as f64 * 20.0;
        svg += &draw_text(PLOT_LEFT + PLOT_WIDTH + 16.0, y, &format!("fill=\"{colour}\""), series.name);
    }
    svg + "</svg>\n"
}

fn draw_panel(panel: &Panel, top: f64) -> String {
    let plot = Plot::fitting(&panel.series, top);
    let mut svg = draw_text(PLOT_LEFT, top - 10.0, "font-weight=\"bold\"", &panel.title);
    svg += &plot.shade_up_to(panel.aim);
    svg += &plot.draw_axes();
    for (series, colour) in panel.series.iter().zip(COLOURS) {
        svg += &plot.draw_points(series, colour);
    }
    svg
}

/// The rectangle in which a panel's lines are drawn, and the ranges of its two axes.
struct Plot {
    top: f64,
    /// The ends of the axes, which both start at zero.
    limits: Point,
}

impl Plot {
    /// Chooses axes that hold every point, with a little room beyond the furthest.
    fn fitting(series: &[Series], top: f64) -> Self {
        let mut limits = Point { x: 1.0, y: 1.0 };
        for point in series.iter().flat_map(|series| &series.points) {
            limits.x = limits.x.max(point.x * 1.05);
            limits.y = limits.y.max(point.y * 1.05);
        }
        Self { top, limits }
    }

    fn x(&self, value: f64) -> f64 {
        PLOT_LEFT + PLOT_WIDTH * value / self.limits.x
    }

    fn y(&self, value: f64) -> f64 {
        self.top + PLOT_HEIGHT * (1.0 - value / self.limits.y)
    }

    fn shade_up_to(&self, corner: Point) -> String {
        let (right, top, bottom) = (self.x(corner.x.min(self.limits.x)), self.y(corner.y), self.y(0.0));
        format!("<path d=\"M{PLOT_LEFT} {top:.0}H{right:.0}V{bottom:.0}H{PLOT_LEFT}z\" fill=\"#e3f3e3\"/>\n")
    }

    /// Draws the grid and its labels. A label is printed as `f32`, which hides the rounding errors in its tick.
    fn draw_axes(&self) -> String {
        let mut svg = String::new();
        for value in ticks_up_to(self.limits.y) {
            let y = self.y(value);
            svg += &format!("<path d=\"M{PLOT_LEFT} {y:.0}h{PLOT_WIDTH}\" stroke=\"#ddd\"/>\n");
            svg += &draw_text(PLOT_LEFT - 6.0, y + 4.0, "text-anchor=\"end\"", format!("{}x", value as f32));
        }
        for value in ticks_up_to(self.limits.x) {
            let label = format!("{}x", value as f32);
            svg += &draw_text(self.x(value), self.top + PLOT_HEIGHT + 16.0, "text-anchor=\"middle\"", label);
        }
        svg
    }

    fn draw_points(&self, series: &Series, colour: &str) -> String {
        let mut svg = String::new();
        for point in &series.points {
            let (x, y) = (self.x(point.x), self.y(point.y));
            svg += &format!("<circle cx=\"{x:.0}\" cy=\"{y:.0}\" r=\"4\" fill=\"{colour}\"/>\n");
        }
        svg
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
