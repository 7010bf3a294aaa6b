//! The report as one page, with no script and nothing to fetch.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use clap::ValueEnum;
use jiff::tz::TimeZone;

use super::{Counts, Report, TimelineItem};
use crate::journal::row::{Outcome, counted, span};
use countersign_policy::text::printable;

const STYLE: &str = include_str!("style.css");
/// The runs that are named for not verifying.
const MOST_FINDINGS: usize = 100;

/// Recorded text, which stays text in an element or a quoted attribute.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(formatter, "&#{};", u32::from(character)),
            _ => fmt::Write::write_char(formatter, character),
        })
    }
}

fn count(counts: &Counts, outcome: Outcome) -> u64 {
    counts.get(&outcome).copied().unwrap_or_default()
}

impl Report {
    pub(super) fn write(&mut self, zone: &TimeZone, out: &mut dyn Write) -> io::Result<()> {
        self.waits.sort();
        let first = self.first.unwrap_or_default();
        let (title, opening) = match self.runs.as_slice() {
            [(run, _)] => {
                (format!("Run {}", Text(run)), format!("<p><code>{}</code></p>", Text(&self.opening)))
            }
            runs => (counted(runs.len(), "run"), String::new()),
        };
        writeln!(
            out,
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>Countersign: {title}</title>\n<style>\n{STYLE}</style></head><body><main>\n\
             <header><p class=\"brand\">Countersign audit report</p><h1>{title}</h1>\n<p>{}, for {}</p>{opening}</header>",
            first.to_zoned_datetime(zone.clone()).strftime("%A %-d %B %Y, %H:%M:%S UTC%:z"),
            span(self.last.duration_since(first).unsigned_abs()),
        )?;
        self.write_checks(out)?;
        self.write_tiles(out)?;
        self.write_activity(out)?;
        self.write_waits(out)?;
        self.write_tools(out)?;
        self.write_timeline(zone, out)?;
        writeln!(out, "</main></body></html>")
    }

    fn write_checks(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut say = |status: &str, html: String| {
            writeln!(out, "<p class=\"seal {status}\"><b>{status}</b> {html}</p>")
        };
        if let [(_, check)] = self.runs.as_slice() {
            let key = check.key.map_or_else(|| "none".into(), |key| key.to_string());
            say(
                check.status(),
                format!(
                    "{}.<br><small>Key named in the journal: <code>{key}</code></small>",
                    Text(&check.explanation())
                ),
            )?;
        } else {
            let (sound, others): (Vec<_>, Vec<_>) =
                self.runs.iter().partition(|(_, check)| check.finding.is_none());
            for (run, check) in others.iter().take(MOST_FINDINGS) {
                say(check.status(), format!("<code>{}</code>: {}.", Text(run), Text(&check.explanation())))?;
            }
            let names: Vec<_> = sound.iter().map(|(run, _)| Text(run).to_string()).collect();
            let html = format!(
                "{} of {} runs. <code>countersign audit verify all</code> tells whether any is missing.",
                sound.len(),
                self.runs.len()
            );
            say(if sound.is_empty() { "none" } else { "verified" }, html)?;
            writeln!(
                out,
                "<details><summary class=\"note\">The verified runs</summary><code>{}</code></details>",
                names.join(" ")
            )?;
        }
        match self.runs.iter().any(|(_, check)| check.status() == "broken") {
            true => writeln!(
                out,
                "<p class=\"note\">What follows is as far as a broken journal can be read, and may be forged.</p>"
            ),
            false => Ok(()),
        }
    }

    /// Each is a radio button, by which the style sheet filters the timeline.
    fn write_tiles(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(
            out,
            "<fieldset class=\"figures\"><legend class=\"note\">What became of each call. Choose one to filter the timeline.</legend>"
        )?;
        write!(
            out,
            "<label><input type=\"radio\" name=\"show\" checked><b>{}</b>calls</label>",
            self.counts.values().sum::<u64>()
        )?;
        for outcome in Outcome::value_variants() {
            let (name, count) = (outcome.name(), count(&self.counts, *outcome));
            let class = if count == 0 { "none" } else { name };
            write!(
                out,
                "<label class=\"{class}\"><input type=\"radio\" name=\"show\" id=\"{name}\"><b>{count}</b>{}</label>",
                outcome.final_name()
            )?;
            write!(out, "<style>body:has(#{name}:checked) ol > :not(.{name}) {{ display: none }}</style>")?;
        }
        writeln!(out, "</fieldset>")
    }

    fn write_activity(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(tallest) = self.bars.iter().map(|bar| bar.values().sum::<u64>()).max() else {
            return Ok(());
        };
        let width = Duration::from_millis(1 << self.coarseness);
        write!(
            out,
            "<h2>Calls over time</h2><div class=\"bars\" role=\"img\" aria-label=\"Calls over time\">"
        )?;
        for bar in &self.bars {
            write!(out, "<div>")?;
            for (outcome, count) in bar {
                let (name, height) = (outcome.name(), *count as f64 * 100.0 / tallest as f64);
                write!(
                    out,
                    "<i class=\"{name}\" style=\"height:{height:.1}%\" title=\"{count} {name}\"></i>"
                )?;
            }
            write!(out, "</div>")?;
        }
        let (width, tallest) = (span(width), counted(tallest, "call"));
        write!(out, "</div><p class=\"legend\">")?;
        self.counts.keys().try_for_each(|outcome| {
            write!(out, "<span class=\"{}\">{}</span>", outcome.name(), outcome.final_name())
        })?;
        writeln!(out, "</p><p class=\"note\">Each bar is {width} wide. The tallest holds {tallest}.</p>")
    }

    fn write_waits(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "<h2>Waiting for an answer</h2>")?;
        if self.waits.is_empty() {
            return writeln!(out, "<p class=\"note\">No call waited.</p>");
        }
        let percentile = |share: usize| self.waits[(self.waits.len() * share).div_ceil(100) - 1];
        let total = self.waits.iter().fold(Duration::ZERO, |total, wait| total.saturating_add(*wait));
        write!(out, "<ul class=\"figures\"><li><b>{}</b>asked</li>", self.questions)?;
        for (name, time) in [
            ("median", percentile(50)),
            ("90th percentile", percentile(90)),
            ("longest", percentile(100)),
            ("in all", total),
        ] {
            write!(out, "<li><b>{}</b>{name}</li>", span(time))?;
        }
        writeln!(out, "</ul>")
    }

    fn write_tools(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.tools.is_empty() {
            return Ok(());
        }
        write!(out, "<h2>Tools</h2><div class=\"wide\" tabindex=\"0\"><table><tr><th>tool</th>")?;
        self.counts.keys().try_for_each(|outcome| write!(out, "<th>{}</th>", outcome.final_name()))?;
        let mut tools: Vec<_> = self.tools.iter().collect();
        tools.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.values().sum::<u64>()));
        for (tool, counts) in tools {
            write!(out, "</tr>\n<tr><td><code>{}</code></td>", Text(tool))?;
            for outcome in self.counts.keys() {
                write!(out, "<td>{}</td>", counts.get(outcome).map(u64::to_string).unwrap_or_default())?;
            }
        }
        writeln!(out, "</tr></table></div>")
    }

    fn write_timeline(&self, zone: &TimeZone, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "<h2>Timeline</h2><p class=\"note\">Open a call for its whole life.\n\
             <label><input type=\"checkbox\" id=\"notable\"> Hide what the policy allowed</label></p><ol>"
        )?;
        let has_days =
            self.runs.len() > 1 || self.last.duration_since(self.first.unwrap_or(self.last)).as_hours() >= 12;
        self.items.iter().try_for_each(|item| item.write(zone, has_days, out))?;
        writeln!(out, "</ol>")?;
        match self.offered.iter().sum::<usize>() - self.items.len() {
            0 => Ok(()),
            more => writeln!(
                out,
                "<p class=\"note\">{more} later entries are counted above but not listed. \
                 <code>countersign audit export</code> has them all.</p>"
            ),
        }
    }
}

impl TimelineItem {
    fn write(&self, zone: &TimeZone, has_days: bool, out: &mut dyn Write) -> io::Result<()> {
        let local = |time: jiff::Timestamp, form: &str| {
            time.to_zoned_datetime(zone.clone()).strftime(form).to_string()
        };
        let Some(first) = self.steps.first() else { return Ok(()) };
        let time = format!(
            "<time title=\"{}\">{}</time>",
            first.time,
            local(first.time, if has_days { "%m-%d %H:%M" } else { "%H:%M:%S%.3f" })
        );
        let (Some(id), Some(outcome)) = (&first.id, self.outcome()) else {
            let (label, detail) = (first.label, Text(&first.detail));
            return writeln!(out, "<li class=\"event\">{time}<b>{label}</b><span>{detail}</span></li>");
        };
        let ran = self.edit().unwrap_or(first);
        let mark = if ran.is_edited { " (edited)" } else { "" };
        let [tool, subject] =
            [&first.tool, &ran.subject].map(|text| Text(text.as_deref().unwrap_or_default()));
        let waited = self.steps.iter().find_map(|step| step.waited).map(span).unwrap_or_default();
        write!(
            out,
            "<li class=\"{name}\"><details><summary>{time}<b>{name}</b>\
             <span><strong>{tool}</strong> <code>{subject}</code>{mark}</span><em>{waited}</em></summary><dl>",
            name = outcome.name(),
        )?;
        for step in &self.steps {
            let has_other_subject =
                step.is_edited != ran.is_edited && step.is_decision() || step.label == "edit";
            let other = step.subject.as_ref().filter(|_| has_other_subject);
            write!(
                out,
                "<dt>{} {}</dt><dd>{}{}</dd>",
                local(step.time, "%H:%M:%S%.3f"),
                step.label,
                Text(&step.detail),
                other.map(|subject| format!("<br><code>{}</code>", Text(subject))).unwrap_or_default(),
            )?;
        }
        let session = Text(first.session.as_deref().unwrap_or("none"));
        writeln!(
            out,
            "<dt>session</dt><dd>{session}</dd><dt>id</dt><dd><code>{}</code></dd></dl></details></li>",
            Text(id)
        )
    }
}
