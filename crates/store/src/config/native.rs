//! Countersign's own policy file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::document::{Document, Example, LocatedRule, Span, Text};
use super::{ConfigError, rule_sets};
use countersign_policy::action::{Call, CommandKind, Programs, SideEffect};
use countersign_policy::policy::{
    ArgumentTest, HookTime, Mode, PathException, PatternSpec, RuleSpec, Settings, Verdict, check_condition,
    check_tool_name, closest,
};

const VERSION: u32 = 1;
const RULE_KEYS: [&str; 8] = ["version", "allow", "ask", "deny", "import", "rule", "rule_sets", "not_secret"];

/// A Countersign policy file.
#[derive(Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct PolicyFile {
    #[serde(flatten)]
    rules: RuleKeys,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct RuleKeys {
    /// The version of this format, which is 1.
    #[schemars(with = "Option<u32>")]
    version: Option<Spanned<u32>>,
    /// Rules for calls that pass without a question.
    #[schemars(with = "Vec<String>")]
    allow: Vec<Spanned<String>>,
    /// Rules for calls that a person must approve.
    #[schemars(with = "Vec<String>")]
    ask: Vec<Spanned<String>>,
    /// Rules for calls that are refused.
    #[schemars(with = "Vec<String>")]
    deny: Vec<Spanned<String>>,
    /// Further files for this layer: policies (`.toml`), Claude Code settings (`.json`) and Codex rules (`.rules`).
    #[schemars(with = "Vec<String>")]
    import: Vec<Spanned<String>>,
    /// Built-in sets of rules, which count as if they stood in this file.
    #[schemars(with = "Vec<String>")]
    rule_sets: Vec<Spanned<String>>,
    /// Path patterns that the rule set `secrets` leaves readable.
    not_secret: Vec<String>,
    /// Rules with a name, a reason, conditions or examples.
    #[schemars(with = "Vec<RuleTable>")]
    rule: Vec<Spanned<RuleTable>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] table")]
struct RuleTable {
    /// The name that decisions report.
    id: Option<String>,
    decision: Verdict,
    /// Such as `Bash(git push *)`. A deny or ask with a condition other than `arguments` may leave it out to mean every tool.
    #[schemars(with = "Option<String>")]
    pattern: Option<Spanned<String>>,
    /// In place of `pattern`: every command of this kind, whichever program it is.
    commands: Option<CommandKind>,
    /// For a `Read` or `Edit` rule: path patterns that it leaves out.
    #[serde(default)]
    except: Vec<String>,
    /// Shown to the person who is asked, and to the model that is refused.
    justification: Option<String>,
    /// Examples that the rule must match.
    #[serde(default, rename = "match")]
    #[schemars(with = "Vec<ExampleSpec>")]
    matches: Vec<Spanned<ExampleSpec>>,
    /// Examples that the rule must not match.
    #[serde(default)]
    #[schemars(with = "Vec<ExampleSpec>")]
    not_match: Vec<Spanned<ExampleSpec>>,
    /// The rule holds only inside these subagents. `*` is any.
    subagents: Option<Vec<String>>,
    /// The rule holds only for calls with these effects.
    effects: Option<Vec<SideEffect>>,
    /// The rule holds only when these arguments have one of these values. Tables nest, and `*` is a wildcard.
    arguments: Option<Map<String, Value>>,
    /// The rule holds only when this expression in CEL is true, such as `args.amount > 100`.
    #[schemars(with = "Option<String>")]
    when: Option<Spanned<String>>,
    /// A deny or ask rule holds only once this many matching calls have run in this time, such as `20/1h`.
    over: Option<countersign_policy::policy::Rate>,
    /// A deny or ask rule holds only once the session has run a call that matches one of these patterns.
    after: Option<Vec<String>>,
    /// Only one of these, signed in to a hub, may approve the call.
    approvers: Option<Vec<countersign_policy::policy::Who>>,
    /// The approver must have signed in to a hub after the call was made (`true`), or within this time.
    #[serde(default)]
    require_fresh_auth: countersign_policy::policy::Freshness,
    /// For a `Read` deny: programs in the sandbox may load its files. Calls that name them are still denied.
    #[serde(default)]
    readable_by_programs: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an example is a string, or a table with `tool` and `input`"
)]
enum ExampleSpec {
    /// A command, path, URL or subagent's name for the rule's tool, or else a tool's name.
    Argument(String),
    Call {
        tool: Option<String>,
        #[serde(default)]
        input: Map<String, Value>,
    },
}

pub(super) fn parse(text: &Text) -> Result<Document, ConfigError> {
    let explain = |error| explain(text, &error);
    let mut table = DeTable::parse(&text.content).map_err(explain)?;
    let mut rule_keys = DeTable::new();
    rule_keys.extend(RULE_KEYS.iter().filter_map(|key| table.get_mut().remove_entry(*key)));
    let rules =
        RuleKeys::deserialize(Deserializer::from(Spanned::new(table.span(), rule_keys))).map_err(explain)?;
    if let Some(version) = rules.version.as_ref().filter(|version| *version.get_ref() != VERSION) {
        let message = format!("this Countersign reads version {VERSION} of the policy format");
        return Err(text
            .error("version", message, version.span())
            .help("write `version = 1`, or upgrade Countersign")
            .into());
    }
    let settings = Settings::deserialize(Deserializer::from(table.clone())).map_err(explain)?;
    let mut document = Document {
        setting_spans: table
            .get_ref()
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), value.span()))
            .collect(),
        settings: Map::deserialize(Deserializer::from(table)).map_err(explain)?,
        ..Document::default()
    };
    PolicyFile { rules, settings }.read_into(&mut document, text);
    Ok(document)
}

impl PolicyFile {
    fn read_into(self, document: &mut Document, text: &Text) {
        let Self { rules, settings } = self;
        rules.read_into(document, text);
        check_settings(&settings, document, text);
    }
}

impl RuleKeys {
    fn read_into(self, document: &mut Document, text: &Text) {
        for name in &self.rule_sets {
            add_set(name, &self.not_secret, document, text);
        }
        for (verdict, list) in Verdict::ALL.into_iter().zip([self.allow, self.ask, self.deny]) {
            document.rules.extend(
                list.iter()
                    .map(|rule| LocatedRule::new(RuleSpec::text(verdict, rule.get_ref()), rule.span())),
            );
        }
        let mut ids = BTreeMap::new();
        for table in self.rule {
            let (span, table) = (table.span(), table.into_inner());
            if let Some(earlier) = table.id.clone().and_then(|id| ids.insert(id, span.start)) {
                let message = format!("the rule on line {} has this id too", text.line_of(earlier));
                document
                    .findings
                    .push(text.error("duplicate", message, span.clone()).help("give each rule its own id"));
            }
            if let Some((when, malformed)) =
                table.when.as_ref().and_then(|when| Some((when, check_condition(when.get_ref()).err()?)))
            {
                document
                    .findings
                    .push(text.error("condition", malformed.message, when.span()).maybe_help(malformed.help));
                continue;
            }
            match table.into_rule(span.clone()) {
                Ok(rule) => document.rules.push(rule),
                Err((message, help)) => {
                    document.findings.push(text.error("malformed", message, span).help(help))
                }
            }
        }
        document.imports =
            self.import.into_iter().map(|path| (path.get_ref().clone(), path.span())).collect();
    }
}

/// A set's rules stand where it is named.
fn add_set(name: &Spanned<String>, not_secret: &[String], document: &mut Document, text: &Text) {
    let Some(keys) = rule_sets::text(name.get_ref()).and_then(|set| toml::from_str::<RuleKeys>(set).ok())
    else {
        let help =
            closest(name.get_ref(), rule_sets::names()).map(|meant| format!("did you mean `{meant}`?"));
        let help = help
            .unwrap_or_else(|| format!("use one of {}", rule_sets::names().collect::<Vec<_>>().join(", ")));
        let finding = text.error("value", format!("there is no rule set `{}`", name.get_ref()), name.span());
        return document.findings.push(finding.help(help));
    };
    let mut set = Document::default();
    keys.read_into(&mut set, text);
    document.rules.extend(set.rules.into_iter().map(|LocatedRule { mut rule, .. }| {
        rule.set = Some(name.get_ref().to_lowercase());
        rule.exceptions.extend(
            not_secret.iter().filter(|_| rule.decision == Verdict::Deny).cloned().map(PathException::Negated),
        );
        LocatedRule::new(rule, name.span())
    }));
}

fn check_settings(settings: &Settings, document: &mut Document, text: &Text) {
    let span_of = |key: &str| document.setting_spans.get(key).cloned().unwrap_or_default();
    for (names, program) in &settings.programs {
        if let Some(mistake) = Programs::mistake(names, program) {
            let finding = text.error("value", mistake, span_of("programs"));
            document.findings.push(finding.help(format!("correct or remove [programs.\"{names}\"]")));
        }
    }
    if settings.notify.values().any(|hook| hook.on != HookTime::Ask) {
        let message = "a notification announces questions, and takes no `on`";
        document
            .findings
            .push(text.error("value", message, span_of("notify")).help("use [hooks.NAME] for that"));
    }
    for (name, _) in settings.servers.iter().filter(|(_, own)| own.command.is_empty() && own.url.is_empty()) {
        let finding =
            text.error("value", format!("[servers.{name}] describes no server"), span_of("servers"));
        document.findings.push(finding.help("give its `command` or its `url`"));
    }
    let subagents = settings.subagents.values().map(|subagent| ("subagents", &subagent.allowed_tools));
    for (key, bound) in subagents.chain([("allowed_tools", &settings.allowed_tools)]) {
        for malformed in bound.iter().flatten().filter_map(|name| check_tool_name(name).err()) {
            let finding = text.error("malformed", malformed.message, span_of(key));
            document.findings.push(finding.maybe_help(malformed.help));
        }
    }
}

/// A message and its remedy.
type Mistake = (&'static str, &'static str);

impl RuleTable {
    fn into_rule(self, table_span: Span) -> Result<LocatedRule, Mistake> {
        if self.subagents.as_ref().is_some_and(Vec::is_empty)
            || self.approvers.as_ref().is_some_and(Vec::is_empty)
            || self.after.as_ref().is_some_and(Vec::is_empty)
            || self.effects.as_ref().is_some_and(Vec::is_empty)
            || self.arguments.as_ref().is_some_and(Map::is_empty)
        {
            return Err((
                "an empty condition could mean always or never",
                "fill it in, or leave the key out",
            ));
        }
        let has_history = self.over.is_some() || self.after.is_some();
        if has_history && self.decision == Verdict::Allow {
            return Err((
                "`over` and `after` are for deny and ask rules",
                "allow the call in one rule, and limit it in another",
            ));
        }
        let stands_alone = self.decision != Verdict::Allow
            && (self.effects.is_some() || self.subagents.is_some() || self.when.is_some() || has_history);
        let is_for_paths = |pattern: &Spanned<String>| {
            ["Read(", "Edit(", "Write("].iter().any(|tool| pattern.get_ref().trim_start().starts_with(tool))
        };
        if !self.except.is_empty() && !self.pattern.as_ref().is_some_and(is_for_paths) {
            return Err((
                "`except` is for a rule with a `Read(...)` or `Edit(...)` pattern",
                "leave the key out",
            ));
        }
        let (pattern, span) = match self.pattern {
            Some(_) if self.commands.is_some() => {
                return Err(("a rule has `pattern` or `commands`", "write two rules"));
            }
            None if self.commands.is_some() => ("*".to_owned(), table_span),
            Some(pattern) => (pattern.get_ref().clone(), pattern.span()),
            None if stands_alone => ("*".to_owned(), table_span),
            None => {
                return Err(("the rule has no pattern", "add one, such as `pattern = \"Bash(git push *)\"`"));
            }
        };
        if self.readable_by_programs
            && !(self.decision == Verdict::Deny && pattern.trim_start().starts_with("Read("))
        {
            return Err((
                "`readable_by_programs` is for a rule that denies `Read(...)`",
                "leave the key out",
            ));
        }
        let mut arguments = Vec::new();
        collect_tests(&self.arguments.unwrap_or_default(), &[], &mut arguments)?;
        let examples =
            [(true, self.matches), (false, self.not_match)].into_iter().flat_map(|(should_match, list)| {
                let pattern = pattern.as_str();
                list.into_iter().map(move |own| Example {
                    span: own.span(),
                    call: own.into_inner().into_call(pattern),
                    should_match,
                })
            });
        let examples = examples.collect();
        let rule = RuleSpec {
            id: self.id,
            justification: self.justification,
            subagents: self.subagents.unwrap_or_default(),
            effects: self.effects.unwrap_or_default(),
            arguments,
            when: self.when.map(Spanned::into_inner),
            over: self.over,
            after: self.after.unwrap_or_default(),
            approvers: self.approvers.unwrap_or_default(),
            require_fresh_auth: self.require_fresh_auth,
            readable_by_programs: self.readable_by_programs,
            exceptions: self.except.into_iter().map(PathException::Negated).collect(),
            ..RuleSpec::new(
                self.decision,
                self.commands.map_or(PatternSpec::Text(pattern), |commands| PatternSpec::Kind { commands }),
            )
        };
        Ok(LocatedRule { rule, span, examples })
    }
}

fn collect_tests(
    table: &Map<String, Value>,
    above: &[String],
    tests: &mut Vec<ArgumentTest>,
) -> Result<(), Mistake> {
    const MISTAKE: Mistake = (
        "an argument is tested against a value or a list of values",
        "write it like `repo = [\"a\", \"b\"]`",
    );
    let scalar = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value
            .as_f64()
            .filter(|_| value.is_f64())
            .map_or(value.to_string(), |number| number.to_string())),
        _ => Err(MISTAKE),
    };
    for (name, value) in table {
        let field: Vec<String> = above.iter().cloned().chain(name.split('.').map(str::to_owned)).collect();
        match value {
            Value::Object(inner) if !inner.is_empty() => collect_tests(inner, &field, tests)?,
            Value::Array(items) if !items.is_empty() => {
                tests.push(ArgumentTest {
                    field,
                    values: items.iter().map(scalar).collect::<Result<_, _>>()?,
                });
            }
            _ => tests.push(ArgumentTest { field, values: vec![scalar(value)?] }),
        }
    }
    Ok(())
}

impl ExampleSpec {
    fn into_call(self, pattern: &str) -> Call {
        let own = pattern.split('(').next().unwrap_or_default().trim();
        match self {
            Self::Call { tool, input } => Call::new(tool.as_deref().unwrap_or(own), input),
            Self::Argument(text) => {
                // A rule for every tool has commands as its examples.
                let tool = if own == "*" { "Bash" } else { own };
                countersign_policy::policy::call_with_argument(tool, &text)
                    .unwrap_or_else(|| Call::new(text, Map::new()))
            }
        }
    }
}

/// The parser's or serde's complaint, with what was probably meant.
pub(super) fn explain(text: &Text, error: &toml::de::Error) -> ConfigError {
    let (message, span) = (error.message().trim(), error.span().unwrap_or_default());
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (written, mut known): (&str, Vec<&str>) = (quoted.next().unwrap_or_default(), quoted.collect());
    let is_top_level = known.contains(&"bypass_mode");
    known.extend(RULE_KEYS.iter().filter(|_| is_top_level));
    let meant = closest(written, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?"));
    let choices = || format!("use one of {}", known.join(", "));
    let (code, message, help) = if message.starts_with("unknown field") {
        let help = match written {
            "permissions" if is_top_level => {
                "write allow, ask and deny at the top of the file, with no table around them".into()
            }
            _ if RULE_KEYS.contains(&written) || is_setting(written) => {
                format!("move `{written}` above the first [table]: a key belongs to the table before it")
            }
            _ => meant.unwrap_or_else(choices),
        };
        ("unknown-key", format!("unknown key `{written}`"), help)
    } else if message.starts_with("unknown variant") {
        let synonym = match written {
            "prompt" => Some("ask"),
            "forbidden" | "forbid" | "block" => Some("deny"),
            _ => written.parse().ok().map(Mode::name),
        };
        let synonym =
            synonym.filter(|name| known.contains(name)).map(|name| format!("did you mean `{name}`?"));
        (
            "value",
            format!("`{written}` is not a value of this key"),
            synonym.or(meant).unwrap_or_else(choices),
        )
    } else if message.ends_with("expected a sequence") {
        (
            "value",
            message.replace("a sequence", "a list"),
            "put it in [brackets], or write [[rule]] with two".to_owned(),
        )
    } else if message.contains("escape") {
        ("syntax", message.to_owned(), "put a rule with a backslash in 'single quotes'".to_owned())
    } else if message.contains("duplicate key") {
        ("syntax", message.to_owned(), "merge the two into one".to_owned())
    } else {
        ("syntax", message.to_owned(), "compare it with what `countersign init --print` writes".to_owned())
    };
    text.error(code, message, span).help(help).into()
}

/// Whether `key` is a setting at the top of the file.
fn is_setting(key: &str) -> bool {
    schemars::schema_for!(Settings).get("properties").is_some_and(|settings| settings.get(key).is_some())
}
