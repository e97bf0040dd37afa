//! A report as one HTML page, which needs no script and loads nothing.

use crate::report::HEADINGS;
use crate::{LayerNoise, Report};

const STYLE: &str = "\
    :root { color-scheme: light dark; font: 15px system-ui, sans-serif }
    body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
    table { border-collapse: collapse; width: 100% }
    th, td { padding: .2rem .6rem; text-align: left; border-bottom: 1px solid #8884 }
    td:first-child { overflow-wrap: anywhere }
    :is(th, td):nth-child(n+4) { text-align: right; font-variant-numeric: tabular-nums }
    tr:backend { background: #e8a33d44 }
    text { fill: currentColor; font-size: 13px }
    line { stroke: #8884 }
    .total { color: #2f7fd1 } .own { color: #d1792f }
    polyline { fill: none; stroke: currentColor; stroke-width: 2 }
    svg a { color: inherit } circle { fill: currentColor }";

/// The chart's plot lies between these, in the units of its view box.
const LEFT: f64 = 60.0;
const RIGHT: f64 = 980.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 290.0;
/// Ratios beyond these are drawn at the edge.
const DECIBELS: (f64, f64) = (-20.0, 100.0);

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
        let row = |(at, layer): (usize, &LayerNoise)| {
            format!("<tr id=\"layer-{at}\">{}</tr>\n", cells("td", &layer.cells()))
        };
        let title = escape(title);
        let rows = self.layers.iter().enumerate().map(row).collect::<String>();
        let conclusion = self.conclusion();
        let chart = self.chart();
        let headings = cells("th", &HEADINGS.map(str::to_owned));
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <title>Quantization of {title}</title>\n<style>\n{STYLE}\n</style>\n\
             <h1>Quantization of {title}</h1>\n\
             <p>{conclusion} Higher is better. Look for the layers at which the \
             <b class=\"total\">signal-to-noise ratio</b> drops, and for those whose \
             <b class=\"own\">rounding alone</b> is low.</p>\n\
             {chart}\n<table>\n<tr>{headings}</tr>\n{rows}</table>\n</html>\n"
        )
    }

    fn chart(&self) -> String {
        let ratios = self
            .layers
            .iter()
            .flat_map(|layer| [layer.snr, layer.rounding_snr])
            .filter(|ratio| ratio.is_finite());
        let tens = ratios.map(|ratio| ratio.clamp(DECIBELS.0, DECIBELS.1) / 10.0);
        let (low, high) = tens.fold((0, 1), |(low, high), ten| {
            (low.min(ten.floor() as i32), high.max(ten.ceil() as i32))
        });
        let y = |ratio: f64| {
            BOTTOM
                - ((ratio / 10.0 - f64::from(low)) / f64::from(high - low)).clamp(0.0, 1.0)
                    * (BOTTOM - TOP)
        };
        let x = |at: usize| LEFT + (at as f64 + 0.5) / self.layers.len() as f64 * (RIGHT - LEFT);
        let rule = |ratio: i32| {
            let y = y(ratio.into());
            format!(
                "<line x1=\"{LEFT}\" x2=\"{RIGHT}\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>\
                 <text x=\"{}\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{ratio} dB</text>\n",
                LEFT - 8.0
            )
        };
        let dots = |ratio: fn(&LayerNoise) -> f64| -> String {
            let dot = |(at, layer): (usize, &LayerNoise)| {
                let x = x(at);
                let y = y(ratio(layer));
                let name = escape(&layer.cells()[0]);
                let ratio = ratio(layer);
                format!(
                    "<a href=\"#layer-{at}\"><circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\"><title>{name}: {ratio:.1} dB</title></circle></a>\n"
                )
            };
            self.layers
                .iter()
                .enumerate()
                .filter(|(_, layer)| ratio(layer).is_finite())
                .map(dot)
                .collect()
        };
        let rules: String = (low..=high).map(|tens| rule(tens * 10)).collect();
        let line: String = self
            .layers
            .iter()
            .enumerate()
            .map(|(at, layer)| format!("{:.1},{:.1} ", x(at), y(layer.snr)))
            .collect();
        let own = dots(|layer| layer.rounding_snr);
        let total = dots(|layer| layer.snr);
        format!(
            "<svg viewBox=\"0 0 1000 320\" role=\"img\" aria-label=\"Signal-to-noise ratio by layer\">\n{rules}\
             <text x=\"520\" y=\"312\" text-anchor=\"middle\">layers, in the order in which they run</text>\n\
             <g class=\"own\">\n{own}</g>\n<g class=\"total\"><polyline points=\"{line}\"/>\n{total}</g>\n</svg>"
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
