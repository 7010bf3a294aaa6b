//! A rule's `when`: an expression in CEL over a call's arguments and its caller.

mod check;
mod equality;
mod sql;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use serde_json::Map;

use super::Malformed;
use crate::text::shortened;

const LONGEST_SOURCE: usize = 4096;
const DEEPEST: u16 = 32;
/// Steps of `all`, `exists` and their like, and uses of `sql()`, for one call.
const MOST_ITERATIONS: u64 = 10_000;
const MOST_SQL: usize = 64;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(env)
});

#[derive(Debug)]
pub(super) struct Condition {
    expression: IdedExpr,
    pub(super) uses: Uses,
}

/// What a condition looks at.
#[derive(Debug, Default)]
pub(super) struct Uses {
    /// The arguments that it names.
    pub(super) arguments: BTreeSet<String>,
    /// Every name that it may look up, at any depth.
    names: BTreeSet<String>,
    /// It also looks at the arguments in some other way.
    all_arguments: bool,
    pub(super) groups: BTreeSet<String>,
}

/// What a condition can see.
#[derive(Debug)]
pub(super) struct Variables<'a> {
    /// `None` for a listing, where the arguments are not known yet.
    pub(super) arguments: Option<&'a Map<String, serde_json::Value>>,
    pub(super) tool: &'a str,
    pub(super) server: &'a str,
    pub(super) user: &'a str,
    pub(super) groups: Vec<&'a str>,
}

/// Whether `source` can be a rule's `when`.
pub fn check_condition(source: &str) -> Result<(), Malformed> {
    Condition::compile(source).map(drop)
}

impl Condition {
    pub(super) fn compile(source: &str) -> Result<Self, Malformed> {
        if source.len() > LONGEST_SOURCE {
            return Err(
                Malformed::new("`when` is longer than 4,096 bytes").help("split it into several rules")
            );
        }
        let mut expression = ENV.parser().max_recursion_depth(DEEPEST).parse(source).map_err(|errors| {
            let place = |error: &cel::ParseError| {
                format!(
                    "at column {}: {}",
                    error.pos.1,
                    shortened(
                        if error.msg.contains("ParseError") { "it nests too deeply" } else { &error.msg },
                        160
                    )
                )
            };
            Malformed::new(format!(
                "`when` is not CEL, {}",
                errors.errors.first().map(place).unwrap_or_default()
            ))
            .help("write it like args.amount > 100 && user.name != 'alice'")
        })?;
        let uses = check::uses_of(&expression, &ENV)?;
        equality::make_strict(&mut expression);
        Ok(Self { uses, expression })
    }

    /// The error completes "it cannot be evaluated: …". It quotes no value, since that may be a secret.
    pub(super) fn holds(&self, variables: &Variables) -> Result<bool, String> {
        let mut context = Context::with_env(ENV.clone());
        if let Some(arguments) = variables.arguments {
            context.add_variable_from_value("args", values::arguments(arguments, &self.uses)?);
        }
        context.add_variable_from_value("tool", variables.tool);
        context.add_variable_from_value("server", variables.server);
        let user = [("name", Value::from(variables.user)), ("groups", variables.groups.clone().into())];
        context.add_variable_from_value("user", HashMap::from(user));
        let parsed = AtomicUsize::new(0);
        let sql = move |text: Arc<String>| match parsed.fetch_add(1, Ordering::Relaxed) < MOST_SQL {
            true => Ok(values::sql(&text)),
            false => Err(ExecutionError::function_error("sql", "it is used more than 64 times")),
        };
        let url =
            |text: Arc<String>| values::url(&text).map_err(|why| ExecutionError::function_error("url", why));
        context
            .add_function("sql", sql)
            .and(context.add_function("url", url))
            .map_err(|error| error.to_string())?;
        for kind in equality::KINDS {
            context
                .add_function(kind, move |value: Value| equality::of_kind(kind, value))
                .map_err(|error| error.to_string())?;
        }
        match context.resolve(&self.expression) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("it is neither true nor false".to_owned()),
            Err(ExecutionError::NoSuchKey(key))
                if sql::MEMBERS.contains(&key.as_str()) && !self.uses.arguments.contains(&*key) =>
            {
                Err("the SQL cannot be parsed".to_owned())
            }
            Err(ExecutionError::NoSuchKey(key)) => Err(format!("there is no `{}`", shortened(&key, 60))),
            Err(ExecutionError::FunctionError { function, message })
                if function == "url" || function == "sql" =>
            {
                Err(format!("in {function}(), {message}"))
            }
            Err(ExecutionError::FunctionError { function, .. })
                if equality::KINDS.contains(&function.as_str()) =>
            {
                Err(format!("a value is compared with {function}, and is of another kind"))
            }
            Err(
                error @ (ExecutionError::NoSuchOverload(_) | ExecutionError::IterationBudgetExceeded { .. }),
            ) => Err(error.to_string()),
            Err(_) => Err("a value is not of the kind that it needs".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn phrases(words: &'static str) -> impl Strategy<Value = String> {
        prop::collection::vec(select(words.split(' ').collect::<Vec<_>>()), 0..9)
            .prop_map(|words| words.join(" "))
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(1500))]

        #[test]
        fn a_statement_that_drops_is_never_a_read(
            start in phrases("SELECT 1 * FROM t WITH AS ( ) , ; EXPLAIN 'a' /**/ é"),
            end in phrases("; SELECT 1 -- /* */ ' \" ` [ $$ \\ #"),
        ) {
            let read = sql::read(&format!("{start}; DROP TABLE t {end}"));
            prop_assert!(!read.reads_only);
            prop_assert!(read.kinds.is_none_or(|kinds| kinds.contains("drop")));
        }

        #[test]
        fn no_condition_panics(source in phrases("args.a args[ 0 -1 9223372036854775807 ] ( ) . sql( url( size( 'é' 1.5 + - * / % == < in && ! ? : .host has(")) {
            let arguments = serde_json::json!({ "a": ["é", 1] });
            let variables = Variables { arguments: arguments.as_object(), tool: "t", server: "s", user: "", groups: Vec::new() };
            let outcome = || Condition::compile(&source).ok().map(|condition| condition.holds(&variables));
            prop_assert_eq!(outcome(), outcome());
        }
    }
}
