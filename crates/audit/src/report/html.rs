//! The report as one page with no script, which loads nothing.

use std::{
    fmt::{self, Display, Write},
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use super::{Cell, Conclusion, Finding, Place, Report, plot::Axes, printable};

const LONGEST_SOURCE: u64 = 16 << 20;
const LONGEST_LINE: usize = 200;

impl Report {
    pub fn to_html(&self) -> String {
        let mut page = String::new();
        self.write_page(&mut page).expect("a string takes any text");
        page
    }

    fn write_page(&self, out: &mut String) -> fmt::Result {
        writeln!(
            out,
            "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n\
             <meta http-equiv='Content-Security-Policy' \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
             <title>pageblind audit</title><style>\n{}</style></head><body>\n\
             <h1>pageblind audit</h1>\n<p><code>{}</code></p>\n<p class='summary {}'>{}</p>",
            include_str!("style.css"),
            text(self.heading()),
            class(self.conclusion() == Conclusion::Leak),
            text(self.summary()),
        )?;
        for remark in self.remarks() {
            writeln!(out, "<p>{}</p>", text(remark))?;
        }
        if self.has_verdicts() {
            self.write_verdicts(out)?;
        }
        self.write_finding_table(out)?;
        if !self.defences.is_empty() {
            writeln!(
                out,
                "<h2>What each observer saw</h2>\n<p>Each row is a frame. Dots are a sample of \
                 the accesses, from just before the runs first differ. Bars count them all. \
                 A dashed line marks where the two traces part.</p>"
            )?;
            for defence in &self.defences {
                for (index, cell) in defence.observers.iter().enumerate() {
                    write_plots(out, &defence.name, cell, index == 0)?;
                }
            }
        }
        writeln!(out, "</body></html>")
    }

    fn write_verdicts(&self, out: &mut String) -> fmt::Result {
        writeln!(out, "<h2>Can the secrets be told apart?</h2>\n<table>")?;
        writeln!(out, "<tr><th>Defence<th>Observer<th>Verdict")?;
        for defence in &self.defences {
            for cell in &defence.observers {
                let (name, class) = (text(&defence.name), class(cell.leaks()));
                writeln!(
                    out,
                    "<tr><td>{name}<td>{}<td class='{class}'>{cell}",
                    cell.observer
                )?;
            }
        }
        for (name, words, leaks) in self.common_rows() {
            let (name, class) = (text(name), class(leaks));
            writeln!(
                out,
                "<tr><td colspan='2'>{name}<td class='{class}'>{}",
                text(words)
            )?;
        }
        writeln!(out, "</table>")
    }

    fn write_finding_table(&self, out: &mut String) -> fmt::Result {
        if self.findings.is_empty() {
            return Ok(());
        }
        writeln!(out, "<h2>{}</h2>\n<table>", self.findings_title())?;
        writeln!(out, "<tr><th>Rank<th>Kind<th>Place<th>Seen")?;
        for (rank, finding) in (1..).zip(&self.findings) {
            write!(out, "<tr><td>{rank}<td>{}<td>", finding.cause.name())?;
            write_place(out, finding)?;
            let known = if finding.known {
                " (in the baseline)"
            } else {
                ""
            };
            writeln!(
                out,
                "<td>{}{known}",
                finding.extent(self).trim_start_matches(": ")
            )?;
        }
        writeln!(out, "</table>")
    }
}

fn write_place(out: &mut String, finding: &Finding) -> fmt::Result {
    let quote = |place: &Place| match source_line(place) {
        Some(line) => format!("<code>{}</code><pre>{}</pre>", text(place), text(line)),
        None => format!("<code>{}</code><br>", text(place)),
    };
    out.push_str(&quote(&finding.place));
    let named = finding
        .caller
        .iter()
        .filter(|_| finding.own_callers.is_empty());
    for caller in finding.own_callers.iter().chain(named) {
        write!(out, "called from {}", quote(caller))?;
    }
    if let Some(object) = &finding.object {
        write!(out, "in {}", text(object))?;
    }
    write!(out, "<details><summary>Stack</summary><ol>")?;
    for frame in &finding.stack {
        let inlined = if frame.inlined { " (inlined)" } else { "" };
        write!(out, "<li><code>{}</code>{inlined}", text(&frame.place))?;
    }
    write!(out, "</ol></details>")
}

/// Its text, if the source is still there.
fn source_line(place: &Place) -> Option<String> {
    let path = Path::new(place.file.as_ref()?);
    // A relative path is from another machine's build.
    (path.is_absolute() && path.is_file()).then_some(())?;
    let source = BufReader::new(File::open(path).ok()?.take(LONGEST_SOURCE));
    let line = source
        .split(b'\n')
        .nth(place.line?.checked_sub(1)? as usize)?
        .ok()?;
    let line = String::from_utf8_lossy(&line).replace('\t', " ");
    Some(line.trim().chars().take(LONGEST_LINE).collect())
}

fn write_plots(out: &mut String, defence: &str, cell: &Cell, open: bool) -> fmt::Result {
    let (open, observer) = (if open { " open" } else { "" }, cell.observer);
    writeln!(
        out,
        "<details{open}><summary>{}, {observer}: {cell}</summary>",
        text(defence)
    )?;
    writeln!(out, "<div class='plots'>")?;
    // Under a random defence any two traces part at once.
    let axes = Axes::of(&cell.plots, cell.with_clock.p.is_none());
    for plot in &cell.plots {
        writeln!(
            out,
            "<figure>{}<figcaption><code>{}</code>: {} accesses. The axes span {} frames, \
             {} instructions and {} accesses a frame.</figcaption></figure>",
            axes.draw(plot),
            text(&plot.secret),
            plot.accesses,
            axes.frames(),
            axes.last_clock,
            axes.busiest,
        )?;
    }
    writeln!(out, "</div>")?;
    if let Some(clock) = axes.parting {
        writeln!(out, "<p>The traces part at instruction {clock}.</p>")?;
    }
    writeln!(out, "</details>")
}

fn class(leaks: bool) -> &'static str {
    if leaks { "leak" } else { "" }
}

/// For an element's content. No name ever goes into an attribute.
fn text(value: impl Display) -> String {
    let plain = printable(&value.to_string());
    plain
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
