//! The report as one page with no script, which loads nothing.

use std::fmt::{self, Display, Write};

use super::{Cell, Conclusion, Report, plot::Axes, printable};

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
            self.write_finding_table(out)?;
            writeln!(
                out,
                "<h2>What each observer saw</h2>\n<p>Each row is a frame. Dots are a sample of \
                 the accesses, from just before the runs first differ. Bars count them all.</p>"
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
        let verdicts = [self.addresses, self.length, self.calls];
        for ((name, words), verdict) in self.common_rows().into_iter().zip(verdicts) {
            let class = class(verdict.leaks);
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
        writeln!(
            out,
            "<h2>Where addresses depend on the secret</h2>\n<table>"
        )?;
        writeln!(out, "<tr><th>Rank<th>Kind<th>Place<th>Differs")?;
        for (rank, finding) in (1..).zip(&self.findings) {
            let (cause, place) = (finding.cause.name(), text(&finding.place));
            write!(out, "<tr><td>{rank}<td>{cause}<td><code>{place}</code>")?;
            if let Some(caller) = &finding.caller {
                write!(out, "<br>called from <code>{}</code>", text(caller))?;
            }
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

fn write_plots(out: &mut String, defence: &str, cell: &Cell, open: bool) -> fmt::Result {
    let (open, observer) = (if open { " open" } else { "" }, cell.observer);
    writeln!(
        out,
        "<details{open}><summary>{}, {observer}: {cell}</summary>",
        text(defence)
    )?;
    writeln!(out, "<div class='plots'>")?;
    let axes = Axes::of(&cell.plots);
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
    writeln!(out, "</div></details>")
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
