//! Line charts over time as SVG, one panel above another, with one legend.

const COLOURS: [&str; 8] = ["#888888", "#a6761d", "#d7191c", "#e6ab02", "#e7298a", "#7570b3", "#2c7bb6", "#1a9641"];
const LEFT: f64 = 50.0;
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 190.0;
const PANEL_HEIGHT: f64 = HEIGHT + 70.0;
const FIRST_SECOND: f64 = -2.0;

pub struct Series {
    pub name: &'static str,
    /// Seconds since the backup started, and a value.
    pub points: Vec<(f64, f64)>,
}

/// A round step that cuts `span` into at most six.
fn step(span: f64) -> f64 {
    let unit = 10f64.powf((span / 6.0).log10().floor());
    [1.0, 2.0, 5.0].map(|multiple| multiple * unit).into_iter().find(|step| span / step <= 6.0).unwrap_or(10.0 * unit)
}

fn text(x: f64, y: f64, attributes: &str, text: impl std::fmt::Display) -> String {
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" {attributes}>{text}</text>\n")
}

fn panel(top: f64, title: &str, lines: &[Series]) -> String {
    let largest =
        |pick: fn(&(f64, f64)) -> f64| lines.iter().flat_map(|line| &line.points).map(pick).fold(1e-3, f64::max);
    let (last_second, highest) = (largest(|point| point.0), largest(|point| point.1) * 1.05);
    let x = |second: f64| LEFT + WIDTH * (second - FIRST_SECOND) / (last_second - FIRST_SECOND);
    let y = |value: f64| top + HEIGHT * (1.0 - value / highest);
    let ticks = |end: f64| (0..).map(move |n| f64::from(n) * step(end)).take_while(move |tick| *tick <= end);

    let mut svg = text(LEFT, top - 10.0, "font-weight=\"bold\"", title);
    for value in ticks(highest) {
        svg += &format!("<path d=\"M{LEFT} {:.0}h{WIDTH}\" stroke=\"#ddd\"/>\n", y(value));
        svg += &text(LEFT - 6.0, y(value) + 4.0, "text-anchor=\"end\"", value as f32);
    }
    for second in ticks(last_second) {
        svg += &text(x(second), top + HEIGHT + 16.0, "text-anchor=\"middle\"", format_args!("{} s", second as f32));
    }
    for (line, colour) in lines.iter().zip(COLOURS) {
        let points = line.points.iter().filter(|point| point.1.is_finite());
        let points: Vec<_> = points.map(|(second, value)| format!("{:.0},{:.0}", x(*second), y(*value))).collect();
        svg += &format!(
            "<polyline points=\"{}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n",
            points.join(" ")
        );
    }
    svg
}

pub fn draw(panels: &[(&str, &[Series])]) -> String {
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 850 {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"850\" height=\"{height}\" fill=\"white\"/>\n"
    );
    for (number, (title, lines)) in (0u8..).zip(panels) {
        svg += &panel(35.0 + f64::from(number) * PANEL_HEIGHT, title, lines);
    }
    for (row, (line, colour)) in (0u8..).zip(panels[0].1.iter().zip(COLOURS)) {
        svg += &text(LEFT + WIDTH + 16.0, 45.0 + f64::from(row) * 20.0, &format!("fill=\"{colour}\""), line.name);
    }
    svg + "</svg>\n"
}
