//! A report as one page that needs no script and no network.

use mpi_check_model::text::printable;
use mpi_check_model::verdict::Outcome;

use super::{Block, Lane, Report, Tone};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn page(report: &Report) -> String {
    let tone = match report.outcome {
        Outcome::Failed => Tone::Cause,
        Outcome::Ok => Tone::Ok,
        Outcome::Running => Tone::Running,
        Outcome::Unknown => Tone::Unknown,
    };
    let sections = all(&report.sections, |section| {
        format!(
            "<section>\n<h2>{}</h2>\n{}</section>\n",
            section.heading,
            all(&section.blocks, |content| block(content) + "\n")
        )
    });
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n\
         <header class=\"{}\"><p>{title}</p><h1>{}</h1></header>\n<main>\n{sections}</main>\n\
         <footer>Written by mpi-check {}</footer>\n</html>\n",
        include_str!("style.css"),
        class(tone),
        escape(&report.headline),
        env!("CARGO_PKG_VERSION"),
        title = escape(&report.title),
    )
}

fn all<T>(items: impl IntoIterator<Item = T>, draw: impl FnMut(T) -> String) -> String {
    items.into_iter().map(draw).collect()
}

fn escape(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(printable).collect();
    lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn class(tone: Tone) -> String {
    format!("{tone:?}").to_lowercase()
}

fn block(block: &Block) -> String {
    match block {
        Block::Text(text) => format!("<p>{}</p>", escape(text)),
        Block::Facts(facts) => {
            let values = |same: &[(&str, String)]| all(same, |(_, text)| format!("<dd>{}</dd>", escape(text)));
            format!(
                "<dl>{}</dl>",
                all(facts.chunk_by(|a, b| a.0 == b.0), |same| format!("<dt>{}</dt>{}", same[0].0, values(same)))
            )
        }
        Block::Table { headings, rows } => {
            let row = |(tone, cells): &(Tone, Vec<String>)| {
                format!(
                    "<tr class=\"{}\">{}</tr>",
                    class(*tone),
                    all(cells, |cell| format!("<td>{}</td>", escape(cell)))
                )
            };
            format!(
                "<table><tr>{}</tr>{}</table>",
                all(*headings, |heading| format!("<th>{heading}</th>")),
                all(rows, row)
            )
        }
        Block::Quote { caption, text, is_folded } => {
            let open = if *is_folded { "" } else { " open" };
            format!("<details{open}><summary>{}</summary><pre>{}</pre></details>", escape(caption), escape(text))
        }
        Block::Map { caption, rows } => {
            let square = |(tone, text): &(Tone, String)| {
                format!("<i class=\"{}\" title=\"{}\"></i>", class(*tone), escape(text))
            };
            let row = |(label, squares): &(String, Vec<_>)| {
                format!("<span>{}</span><div>{}</div>", escape(label), all(squares, square))
            };
            let is_dense = rows.iter().any(|(_, squares)| squares.len() > 32);
            format!(
                "<p>{}</p><div class=\"map{}\">{}</div>",
                escape(caption),
                if is_dense { " dense" } else { "" },
                all(rows, row)
            )
        }
        Block::Timeline { from, to, lanes } => {
            let axis = format!(
                "<span></span><div class=\"axis\"><span>{}</span><span>{}</span></div>",
                escape(from),
                escape(to)
            );
            format!("<div class=\"timeline\">{}{axis}</div>", all(lanes, lane))
        }
    }
}

/// A single death among thousands must still show, so every bar has a least height.
fn lane(lane: &Lane) -> String {
    let most = lane.slices.iter().copied().max().unwrap_or(0);
    let bars = all(lane.slices.iter().enumerate().filter(|(_, ranks)| **ranks > 0), |(x, &ranks)| {
        let height = 15 + u64::from(ranks) * 85 / u64::from(most);
        format!(
            "<rect x=\"{x}\" y=\"{}\" width=\".85\" height=\"{height}\"><title>{ranks} ended</title></rect>",
            100 - height
        )
    });
    let (label, class, width) = (escape(&lane.label), class(lane.tone), lane.slices.len());
    format!(
        "<span>{label}</span><svg class=\"{class}\" viewBox=\"0 0 {width} 100\" preserveAspectRatio=\"none\">{bars}</svg>"
    )
}
