//! What a text of SQL does. The database is not known, so each dialect reads it, and what any of them finds counts.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Visit, Visitor,
};
use sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::keywords::ALL_KEYWORDS;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

pub(super) const MEMBERS: [&str; 3] = ["reads_only", "kinds", "tables"];
/// Stands among the kinds for what could not be parsed.
const UNKNOWN: &str = "unknown";
const READS: [&str; 5] = ["select", "explain", "describe", "desc", "show"];
/// Words that are looked for where a parser fails.
const WRITES: [&str; 15] = [
    "insert", "update", "delete", "merge", "create", "alter", "drop", "truncate", "grant", "revoke",
    "attach", "copy", "call", "exec", "execute",
];
/// SQL Server needs no semicolon, so there each of these starts a statement where a parser sees a name for a column.
const STARTS: &str = "insert update delete merge create alter drop truncate grant revoke deny exec execute shutdown commit rollback \
    checkpoint kill reconfigure backup restore dbcc use set begin";
/// Built-in functions that change something, or reach outside the database, by how their names start.
const ACTING: &str = "nextval setval set_config pg_terminate pg_cancel pg_reload pg_rotate pg_promote pg_switch pg_create \
    pg_drop pg_advisory pg_try_advisory pg_notify pg_stat_reset pg_logical pg_replication pg_backup pg_read pg_ls pg_file pg_sleep \
    lo_ dblink query_to_xml load_extension load_file readfile writefile fts3_tokenizer sleep benchmark get_lock sys_exec \
    sys_eval openrowset openquery opendatasource xp_";
/// A longer chain of operators would make a tree too deep to drop.
const MOST_TOKENS: usize = 10_000;

#[derive(Debug)]
pub(super) struct Sql {
    pub(super) reads_only: bool,
    pub(super) kinds: Option<BTreeSet<String>>,
    pub(super) tables: Option<BTreeSet<String>>,
}

pub(super) fn is_kind(name: &str) -> bool {
    name == UNKNOWN || name == name.to_lowercase() && ALL_KEYWORDS.contains(&name.to_uppercase().as_str())
}

pub(super) fn read(text: &str) -> Sql {
    let dialects: [&dyn Dialect; 4] =
        [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}];
    let (mut found, mut is_parsed) = (Found::default(), false);
    let (mut understood, mut doubted) = (BTreeSet::new(), BTreeSet::new());
    // MySQL runs what stands in such a comment.
    let hides_code = ["/*!", "/*M!", "\0"].iter().any(|mark| text.contains(mark));
    for dialect in dialects.into_iter().filter(|_| !hides_code) {
        let mut tokens = Vec::new();
        let is_whole = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens).is_ok();
        let significant = || tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
        // Where each starts: any word that writes, and whatever begins a further statement.
        let mut starts = Vec::new();
        for (token, before) in significant().skip(1).zip(significant()) {
            if matches!(&before.token, Token::Word(word) if word.value.eq_ignore_ascii_case("as")) {
                found.after_as.insert(token.span.start);
            }
            if let Token::Word(word) = &token.token
                && let name = word.value.to_lowercase()
                && (before.token == Token::SemiColon
                    || word.quote_style.is_none() && WRITES.contains(&name.as_str()))
            {
                starts.push((token.span.start, name));
            }
        }
        let is_small = significant().count() <= MOST_TOKENS;
        match (is_whole && is_small)
            .then(|| Parser::new(dialect).with_tokens_with_locations(tokens).parse_statements())
        {
            Some(Ok(statements)) if !statements.is_empty() => {
                let ControlFlow::Continue(()) = statements.visit(&mut found);
                understood.extend(starts);
                is_parsed = true;
            }
            _ => doubted.extend(starts),
        }
    }
    if !is_parsed {
        let words =
            text.split(|letter: char| !letter.is_alphabetic() && letter != '_').map(str::to_lowercase);
        let mut kinds: BTreeSet<_> = words.filter(|word| WRITES.contains(&word.as_str())).collect();
        let kinds = (!kinds.is_empty() && kinds.insert(UNKNOWN.to_owned())).then_some(kinds);
        return Sql { reads_only: false, kinds, tables: None };
    }
    // One database could run a statement that another takes for part of a text or a comment.
    let hidden: Vec<_> = doubted.difference(&understood).map(|(_, name)| name.clone()).collect();
    let tables = (hidden.is_empty() && !found.kinds.contains(UNKNOWN)).then_some(found.tables);
    found
        .kinds
        .extend(hidden.into_iter().flat_map(|name| [name, UNKNOWN.to_owned()]).filter(|name| is_kind(name)));
    Sql {
        reads_only: found.kinds.iter().all(|kind| READS.contains(&kind.as_str())),
        kinds: Some(found.kinds),
        tables,
    }
}

#[derive(Default)]
struct Found {
    kinds: BTreeSet<String>,
    tables: BTreeSet<String>,
    /// Inside an `EXPLAIN` that does not run its statement.
    is_explained: bool,
    /// Where the names stand that `AS` gives.
    after_as: BTreeSet<Location>,
}

/// The last part of a name, in lower case and without its quotes.
fn plain(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|own| own.value.to_lowercase()).unwrap_or_default()
}

impl Found {
    fn add(&mut self, kind: &str) {
        if !self.is_explained {
            self.kinds.insert(kind.to_lowercase());
        }
    }

    fn add_alias(&mut self, alias: &Ident) {
        let name = alias.value.to_lowercase();
        if alias.quote_style.is_none()
            && !self.after_as.contains(&alias.span.start)
            && STARTS.split_ascii_whitespace().any(|word| word == name)
        {
            self.kinds.extend([name, UNKNOWN.to_owned()]);
        }
    }

    /// The parser does not mark the tables of every statement, so any name among `words` may be one.
    fn add_names<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        self.tables.extend(
            words
                .filter(|word| {
                    !(word.is_empty() || is_kind(&word.to_lowercase()) && *word == word.to_uppercase())
                })
                .map(str::to_lowercase),
        );
    }

    fn add_function(&mut self, name: &ObjectName) {
        let name = plain(name);
        if ACTING.split_ascii_whitespace().any(|start| name.starts_with(start)) {
            self.add("call");
        }
    }
}

impl Visitor for Found {
    type Break = Infallible;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Infallible> {
        let text =
            if matches!(statement, Statement::Query(_)) { String::new() } else { statement.to_string() };
        let mut words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.next().filter(|word| !word.is_empty()).into_iter().for_each(|word| self.add(word));
        match statement {
            Statement::Explain { analyze, options, .. } => self.is_explained = !analyze && options.is_none(),
            Statement::Drop { names, .. } => self.tables.extend(names.iter().map(plain)),
            Statement::Query(_)
            | Statement::Insert(_)
            | Statement::Update(_)
            | Statement::Delete(_)
            | Statement::Truncate(_) => {}
            _ => {
                // These hold further statements, perhaps in a text.
                let holds_more =
                    ["MERGE", "EXEC", "DO", "PREPARE"].iter().any(|start| text.starts_with(start));
                let is_inner = |word: &&str| {
                    holds_more && WRITES.contains(&word.to_lowercase().as_str())
                        || *word == "DROP" && text.starts_with("ALTER")
                };
                words.clone().filter(is_inner).for_each(|word| self.add(word));
                self.add_names(words);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Infallible> {
        self.is_explained &= !matches!(statement, Statement::Explain { .. });
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        if !query.locks.is_empty() {
            self.add("lock");
        }
        let mut bodies = vec![query.body.as_ref()];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([left.as_ref(), right]),
                SetExpr::Table(table) => {
                    self.tables.extend(table.table_name.iter().map(|name| name.value.to_lowercase()))
                }
                _ => {}
            }
        }
        if matches!(*query.body, SetExpr::Values(_) | SetExpr::Table(_)) && self.kinds.is_empty() {
            self.add("select");
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        self.add("select");
        if let Some(into) = &select.into {
            self.add("create");
            self.add_names(into.to_string().split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        }
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.add_alias(alias);
            }
        }
        for table in select
            .from
            .iter()
            .flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]))
        {
            if let TableFactor::Table { alias: Some(alias), .. } = table {
                self.add_alias(&alias.name);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Infallible> {
        self.tables.insert(plain(name));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } = factor {
            self.add_function(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Infallible> {
        if let Expr::Function(function) = expression {
            self.add_function(&function.name);
        }
        ControlFlow::Continue(())
    }
}
