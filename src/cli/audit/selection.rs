//! The options that choose runs and calls.

use std::path::PathBuf;

use globset::{Glob, GlobMatcher};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use countersign_store::config::Home;
use countersign_store::journal::{HostPattern, Index, IndexError, Outcome, PathPattern, Search};

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    /// A run's id, a journal's path, `last` or `all` [default: `last`, or `all` for a search, a summary or --otlp]
    run: Option<String>,
    /// Only this call: its id, or any part of it
    #[arg(long)]
    id: Option<String>,
    /// Only this session
    #[arg(long)]
    session: Option<String>,
    /// Only these tools, such as Bash or 'mcp__github__*'
    #[arg(long, value_parser = tool_pattern)]
    tool: Option<GlobMatcher>,
    /// Only calls that came to this, from then on
    #[arg(long, value_delimiter = ',')]
    decision: Vec<Outcome>,
    /// Only from this time on: 2h (ago), 2027-01-31, '2027-01-31 14:00' or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only calls that used this file, or one in this folder. A relative path or a pattern may start anywhere
    #[arg(long, value_parser = PathPattern::new)]
    path: Option<PathPattern>,
    /// Only calls that named this host, or one below it
    #[arg(long, value_parser = HostPattern::new)]
    host: Option<HostPattern>,
    /// Only calls that this person answered, or this route, such as `client` or `hook`
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

fn tool_pattern(text: &str) -> Result<GlobMatcher, globset::Error> {
    Glob::new(text).map(|glob| glob.compile_matcher())
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    (text.parse().ok().or_else(ago).or_else(local))
        .ok_or("write a time like 2h (ago), 2027-01-31, '2027-01-31 14:00' or 2027-01-31T14:00:00Z")
}

/// A selection with its defaults filled in.
pub(super) struct Scope {
    pub(super) run: String,
    pub(super) search: Search,
}

impl Selection {
    /// With `prefers_all`, naming no run means all of them even if nothing is searched for.
    pub(super) fn scope(self, prefers_all: bool) -> Scope {
        let Self { run, id, session, tool, decision: outcomes, since, until, path, host, by } = self;
        let (run, id) = match run {
            Some(call) if call.starts_with("perm_") && id.is_none() => (None, Some(call)),
            run => (run, id),
        };
        let search = Search { id, session, tool, outcomes, since, until, path, host, by, words: Vec::new() };
        let is_wide = prefers_all || search.id.is_some() || search.needs_whole_calls();
        Scope { run: run.unwrap_or_else(|| if is_wide { "all" } else { "last" }.to_owned()), search }
    }
}

impl Scope {
    pub(super) fn query<T>(&self, query: impl Fn(&Index) -> Result<T, IndexError>) -> miette::Result<T> {
        let home = (self.run == "all").then(Home::locate).transpose()?;
        Ok(Index::query(home.as_ref(), &super::journals(&self.run)?, &super::progress_bar(), query)?)
    }

    /// The journals that may hold something selected. The index only chooses them: what is shown is read from each.
    pub(super) fn journals(&self) -> miette::Result<Vec<PathBuf>> {
        let Search { id, since, until, .. } = &self.search;
        if self.run != "all"
            || !(id.is_some() || since.is_some() || until.is_some() || self.search.needs_whole_calls())
        {
            return super::journals(&self.run);
        }
        self.query(|index| Ok(index.runs_for(&self.search)?.iter().map(|run| run.path.clone()).collect()))
    }
}
