//! A report as one HTML page, which needs no script and loads nothing.

use super::{HEADINGS, LayerNoise, Report};

const STYLE: &str = "\
    :root { color-scheme: light dark; font: 15px system-ui, sans-serif }
    body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
    table { border-collapse: collapse; width: 100% }
    th, td { padding: .2rem .6rem; text-align: left; border-bottom: 1px solid #8884 }
    td:first-child, td:last-child { overflow-wrap: anywhere }
    :is(th, td):nth-child(n+2):nth-child(-n+6) { white-space: nowrap }
    :is(th, td):nth-child(n+4):nth-child(-n+6) { text-align: right; font-variant-numeric: tabular-nums }
    tr:target { background: #e8a33d44 }
    text { fill: currentColor; font-size: 13px }
    line { stroke: #8884 }
    rect { fill: #2f7fd1 } a:hover rect { fill: #d1792f }";

/// The chart's plot lies between these, in the units of its view box.
const LEFT: f64 = 60.0;
const RIGHT: f64 = 980.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 290.0;
/// The distances between the chart's rules that may be used, in percent.
const SPACINGS: [f64; 7] = [0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0];
const MAX_RULES: f64 = 5.0;

impl Report {
    /// Whether `text` starts as a page of [`to_html`](Self::to_html) does.
    pub fn is_page(text: &str) -> bool {
        text.lines().take(6).any(|line| line.starts_with("<title>Quantization of "))
    }

    /// The report with a chart, under the heading `title`.
    pub fn to_html(&self, title: &str) -> String {
        let cells = |tag: &str, texts: &[String]| {
            texts.iter().map(|text| format!("<{tag}>{}</{tag}>", escape(text))).collect::<String>()
        };
        let row = |(at, row): (usize, [String; 7])| {
            format!("<tr id=\"rank-{at}\">{}</tr>\n", cells("td", &row))
        };
        let title = escape(title);
        let rows = self.rows().into_iter().enumerate().map(row).collect::<String>();
        let conclusion = self.conclusion();
        let chart = self.chart();
        let headings = cells("th", &HEADINGS.map(str::to_owned));
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <title>Quantization of {title}</title>\n<style>\n{STYLE}\n</style>\n\
             <h1>Quantization of {title}</h1>\n\
             <p>{conclusion} A layer's <b>harm</b> is its estimated share of the noise in the outputs. \
             Making the tallest bars more precise helps the most.</p>\n{chart}\n\
             <p><b>Outputs</b> is the signal-to-noise ratio that the outputs would have if only this layer were \
             quantized. <b>Result</b> is that of the layer's own result, with the errors of all earlier layers. \
             It is low, and harmless, where values are clipped that the next layer drops.</p>\n\
             <table>\n<tr>{headings}</tr>\n{rows}</table>\n</html>\n"
        )
    }

    /// A bar for the harm of each layer, which links to its row.
    fn chart(&self) -> String {
        let share = self.share();
        let percent = |layer: &LayerNoise| 100.0 * share(layer.harm);
        let tallest = self.layers.iter().map(percent).fold(SPACINGS[0], f64::max);
        let spacing =
            SPACINGS.into_iter().find(|spacing| spacing * MAX_RULES >= tallest).unwrap_or(20.0);
        let count = (tallest / spacing).ceil();
        let y = |percent: f64| BOTTOM - percent / (count * spacing) * (BOTTOM - TOP);
        let rule = |number: u8| {
            let percent = (f64::from(number) * spacing * 10.0).round() / 10.0;
            let y = y(percent);
            format!(
                "<line x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>\
                 <text x=\"{}\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{percent}%</text>\n",
                LEFT - 8.0
            )
        };
        let pitch = (RIGHT - LEFT) / self.layers.len() as f64;
        let bar = |(rank, at): (usize, usize)| {
            let layer = &self.layers[at];
            let percent = percent(layer);
            let name = escape(&layer.name.escape_debug().to_string());
            format!(
                "<a href=\"#rank-{rank}\"><rect x=\"{:.1}\" y=\"{:.1}\" width=\"{:.1}\" height=\"{:.1}\">\
                 <title>{name}: {percent:.1}%</title></rect></a>\n",
                LEFT + (at as f64 + 0.1) * pitch,
                y(percent),
                (0.8 * pitch).max(1.5),
                BOTTOM - y(percent),
            )
        };
        let rules: String = (0..=count as u8).map(rule).collect();
        let bars: String = self.ranking().into_iter().enumerate().map(bar).collect();
        format!(
            "<svg viewBox=\"0 0 1000 320\" role=\"img\" aria-label=\"Harm by layer\">\n{rules}\
             <text x=\"520\" y=\"312\" text-anchor=\"middle\">layers, in the order in which they run</text>\n\
             {bars}</svg>"
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
